"""The inner step of the global search: splitting every class by one more column.

Indices are unsigned throughout, which spares Numba's check for negative ones.
"""

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.kernels import kernel

ROW = np.dtype([("tuple", np.uint32), ("length", np.int32), ("who", np.int32)])
"""A row stands for some records: a tuple like theirs, their number, and an entry of `people`."""
TupleRows = np.ndarray[tuple[int, ...], np.dtype[np.void]]

_ONE = np.uint64(1)


@kernel()
def refine(
    rows: TupleRows,
    starts: IntArray,
    codes: IntArray,
    costs: FloatArray,
    suffixes: IntArray,
    k: int,
    allowance: int,
    seen: IntArray,
) -> tuple[TupleRows, IntArray, TupleRows, int, float]:
    """Split each class, `rows[starts[i]:starts[i + 1]]`, by `codes[tuple]`.

    Returns the rows and starts of the classes that reach k, the rows of the others, their number
    of records, and the summed `costs[code]` of the rest. It gives up once that number passes the
    allowance. Neighbours with the same suffix, which no later column can tell apart, become one
    row unless their patients must stay named. `seen` holds two stamps for each patient, and in
    its last row the clock that makes them.
    """
    kept, dropped, grouped = np.empty_like(rows), np.empty_like(rows), np.empty_like(rows)
    kept_starts = np.empty(len(rows) + 1, np.uint32)
    ends, present = np.zeros(len(costs), np.uint64), np.empty(len(costs) + 1, np.uint32)
    filled = classes = lost = np.uint64(0)
    kept_starts[0], suppressed, cost, clock = 0, 0, 0.0, seen[-1, 0]
    for parent in range(len(starts) - 1):
        first, last, parts = np.uint64(starts[parent]), np.uint64(starts[parent + 1]), 0
        for row in range(first, last):
            code = codes[rows[row]["tuple"]]
            present[parts] = code
            parts += ends[code] == 0
            ends[code] += _ONE
        place = np.uint64(0)
        for code in present[:parts]:
            ends[code], place = place, place + ends[code]
        for row in range(first, last):
            code = codes[rows[row]["tuple"]]
            grouped[ends[code]] = rows[row]
            ends[code] += _ONE

        begin = np.uint64(0)
        for code in present[:parts]:
            end, ends[code] = ends[code], 0
            class_start, class_stamp, class_people, class_length = filled, clock + 1, 0, 0
            run_start, suffix, people, length = filled, -1, 0, 0
            for row in range(begin, end):
                own = grouped[row]
                is_new = suffixes[own["tuple"]] != suffix
                suffix, clock = suffixes[own["tuple"]], clock + is_new
                run_start = filled if is_new else run_start
                people, length = people * (not is_new), length * (not is_new) + own["length"]
                class_length += own["length"]
                who = own["who"]
                if who < 0:
                    people -= who
                    class_people -= who
                elif seen[who, 0] != clock:
                    people += 1
                    class_people += seen[who, 1] != class_stamp
                    seen[who, 0], seen[who, 1] = clock, class_stamp
                if who < 0 or people >= k:
                    filled, own["length"], own["who"] = run_start, length, -min(people, k)
                kept[filled] = own
                filled += _ONE
            begin = end
            if class_people >= k:
                classes += _ONE
                kept_starts[classes] = filled
                cost += class_length * costs[code]
            else:
                for row in range(class_start, filled):
                    dropped[lost] = kept[row]
                    lost += _ONE
                filled = class_start
                suppressed += class_length
        if suppressed > allowance:
            break
    seen[-1, 0] = clock
    return kept[:filled], kept_starts[: classes + _ONE], dropped[:lost], suppressed, cost


@kernel()
def suppression_costs(
    rows: TupleRows, atoms: IntArray, costs: FloatArray, offsets: IntArray
) -> FloatArray:
    """For each column, what suppressing these rows adds to `costs[offsets[column] + atom]`."""
    added = np.zeros(len(offsets))
    for column in range(len(offsets)):
        own_costs, own_atoms, total = costs[offsets[column] :], atoms[column], 0.0
        for row in rows:
            total += row["length"] * (1 - own_costs[np.uint32(own_atoms[row["tuple"]])])
        added[column] = total
    return added
