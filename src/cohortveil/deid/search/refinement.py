"""The inner step of the global search: splitting every class by one more column."""

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel

TUPLE, LENGTH, WHO = 0, 1, 2
"""A row stands for some records: a tuple like theirs, their number, and an entry of `people`."""


@kernel()
def refine(
    rows: IntArray,
    starts: IntArray,
    atoms: IntArray,
    codes: IntArray,
    suffixes: IntArray,
    k: int,
    allowance: int,
    seen: IntArray,
) -> tuple[IntArray, IntArray, IntArray, int]:
    """Split each class, `rows[starts[i]:starts[i + 1]]`, by `codes[atoms[tuple]]`.

    Returns the rows and starts of the classes that reach k, the rows of the others, and their
    number of records. It gives up once that passes the allowance. Neighbours with the same suffix,
    which no later column can tell apart, become one row unless their patients must stay named.
    `seen` holds two stamps for each patient, and in its last row the clock that makes them.
    """
    kept, dropped, grouped = np.empty_like(rows), np.empty_like(rows), np.empty_like(rows)
    kept_starts = np.zeros(len(rows) + 1, np.int32)
    ends, present = np.zeros(len(codes), np.int32), np.empty(len(codes), np.int32)
    filled = classes = lost = suppressed = 0
    clock = seen[-1, 0]
    for parent in range(len(starts) - 1):
        first, last, parts = starts[parent], starts[parent + 1], 0
        for row in range(first, last):
            code = codes[atoms[rows[row, TUPLE]]]
            if ends[code] == 0:
                present[parts] = code
                parts += 1
            ends[code] += 1
        place = 0
        for part in range(parts):
            ends[present[part]], place = place, place + ends[present[part]]
        for row in range(first, last):
            code = codes[atoms[rows[row, TUPLE]]]
            for field in range(3):
                grouped[ends[code], field] = rows[row, field]
            ends[code] += 1

        row = 0
        for part in range(parts):
            end, ends[present[part]] = ends[present[part]], 0
            class_stamp, class_people, class_length = clock + 1, 0, 0
            while row < end:
                clock += 1
                begin, suffix, people, length = row, suffixes[grouped[row, TUPLE]], 0, 0
                while row < end and suffixes[grouped[row, TUPLE]] == suffix:
                    who = grouped[row, WHO]
                    if who < 0:
                        people -= who
                        class_people -= who
                    elif seen[who, 0] != clock:
                        people += 1
                        class_people += seen[who, 1] != class_stamp
                        seen[who, 0], seen[who, 1] = clock, class_stamp
                    length += grouped[row, LENGTH]
                    row += 1
                class_length += length
                if people >= k or grouped[begin, WHO] < 0:
                    grouped[row - 1, LENGTH], grouped[row - 1, WHO] = length, -min(people, k)
                    begin = row - 1
                for copied in range(begin, row):
                    for field in range(3):
                        kept[filled, field] = grouped[copied, field]
                    filled += 1
            if class_people >= k:
                classes += 1
                kept_starts[classes] = filled
                continue
            for copied in range(kept_starts[classes], filled):
                for field in range(3):
                    dropped[lost, field] = kept[copied, field]
                lost += 1
            filled = kept_starts[classes]
            suppressed += class_length
        if suppressed > allowance:
            break
    seen[-1, 0] = clock
    return kept[:filled], kept_starts[: classes + 1], dropped[:lost], suppressed


@kernel()
def column_cost(rows: IntArray, atoms: IntArray, costs: FloatArray) -> float:
    """The summed cost of one column's cells in these rows."""
    total = 0.0
    for row in range(len(rows)):
        total += rows[row, LENGTH] * costs[atoms[rows[row, TUPLE]]]
    return total


@kernel()
def suppression_costs(
    rows: IntArray, atoms: IntArray, costs: FloatArray, offsets: IntArray
) -> FloatArray:
    """For each column, what suppressing these rows adds to `costs[offsets[column] + atom]`."""
    added = np.zeros(len(offsets))
    for column in range(len(offsets)):
        for row in range(len(rows)):
            cost = costs[offsets[column] + atoms[column, rows[row, TUPLE]]]
            added[column] += rows[row, LENGTH] * (1 - cost)
    return added
