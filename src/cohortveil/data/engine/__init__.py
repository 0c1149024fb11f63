"""Operations on tables, the same on Polars and on Spark. No other code tells the two apart.

An operation marked `@_by_engine` has a function of its name in `polars` and in `spark`.
"""
# mypy: disable-error-code="empty-body"

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

import narwhals as nw
import polars as pl
from narwhals.dependencies import is_pyspark_connect_dataframe, is_pyspark_dataframe

from cohortveil.arrays import FloatArray
from cohortveil.data.engine.frames import RECORDS, Frame, Lookup
from cohortveil.output import Writer
from cohortveil.settings import Engine, TableFormat

__all__ = ["RECORDS", "Frame", "Lookup"]
Operation = TypeVar("Operation", bound=Callable[..., Any])
_KEY_LIMIT = 2**62
_PRIMES = (2_147_483_647, 2_147_483_629)


def engine_of(data: Any) -> Engine:
    """Of one of our frames, or of whatever a caller gave as data."""
    data = nw.to_native(data, pass_through=True)
    return "spark" if is_pyspark_dataframe(data) or is_pyspark_connect_dataframe(data) else "polars"


def _by_engine(operation: Operation) -> Operation:
    @functools.wraps(operation)
    def run(frame: Frame, *arguments: Any) -> Any:
        engine = importlib.import_module(f"{__name__}.{engine_of(frame)}")
        return getattr(engine, operation.__name__)(frame, *arguments)

    return cast(Operation, run)


@_by_engine
def fetched(frame: Frame, /) -> pl.DataFrame:
    """The frame in memory. On Spark, use it for counts, and not for records."""


@_by_engine
def count(frame: Frame, /) -> int: ...
@_by_engine
def counted(frame: Frame, names: Sequence[str], /) -> dict[str, pl.DataFrame]:
    """Each column's distinct cells, as `cell` and `records`."""


@_by_engine
def mapped(frame: Frame, lookups: Mapping[str, Lookup], /) -> Frame:
    """The frame with each named column set to the result of its lookup."""


@_by_engine
def with_row_ids(frame: Frame, target: str, /) -> Frame:
    """Add a column of text that differs in every row."""


@_by_engine
def with_draws(frame: Frame, name: str, target: str, /) -> Frame:
    """Add a number from 0 to 1 that is a hash of a column. It differs between the engines."""


@_by_engine
def with_id_text(frame: Frame, name: str, target: str, /) -> tuple[Frame, bool]:
    """Add a column as text, and say whether it is known to need no trimming or folding."""


@_by_engine
def numbered(frame: Frame, name: str, has_ids: bool, /) -> tuple[Frame, Frame, pl.Series | None]:
    """The frame with a key for each patient; one row for each; and any ids behind the keys."""


@_by_engine
def with_derived(
    frame: Frame, name: str, ids: pl.Series | None, derive: Callable[[str], str], target: str, /
) -> Frame:
    """Add a function of each record's patient id, given what `numbered` returned."""


@_by_engine
def tallied(frame: Frame, /, *names: str) -> Frame:
    """The distinct rows of columns that are never negative, with `RECORDS`. Sorted, in memory."""


@_by_engine
def tallied_with_distinct(frame: Frame, name: str, other: str, target: str, /) -> Frame:
    """The tally of a column, and for each of its values how many values another column has."""


@_by_engine
def subtotalled(frame: Frame, groups: Sequence[str], name: str, total: str, /) -> Frame:
    """The tally of a column within groups, with each group's records beside it."""


@_by_engine
def cross_tabulated(
    frame: Frame, sizes: Mapping[str, int], leading: int, weight: str, /
) -> FloatArray:
    """The sum of a weight for each two cells of columns below these sizes, as one matrix.

    Its rows are the cells of the `leading` columns, and its columns those of all. Only the blocks
    that pair a column with a later one are filled.
    """


@_by_engine
def left_join(frame: Frame, other: Frame | pl.DataFrame, /, *on: str) -> Frame:
    """In memory it keeps the order of the rows."""


@_by_engine
def pinned(frame: Frame, /) -> Frame:
    """The same rows, computed once, so that Spark's plan does not grow with every step."""


@_by_engine
def densified(frame: Frame, name: str, /) -> Frame:
    """Renumber a column from 0 in the same order."""


@_by_engine
def with_mixed_radix(frame: Frame, sizes: Mapping[str, int], target: str, /) -> Frame:
    """Add the number whose digits are these columns."""


@_by_engine
def shuffled(frame: Frame, /) -> Frame:
    """The rows in an order that nobody can repeat."""


@_by_engine
def checksum(frame: Frame, /) -> str: ...
@_by_engine
def writer(frame: Frame, labels: Mapping[str, Lookup], form: TableFormat, /) -> Writer:
    """`mapped`, as a file or a folder of parts."""


def join(frame: Frame, other: Frame, how: Literal["inner", "semi", "anti"], *on: str) -> Frame:
    return frame.join(cast(Any, other), list(on), how)


def by_code(name: str, new: pl.Series) -> Lookup:
    """The lookup that gives code `i` of a column the value `new[i]`."""
    return Lookup(name, pl.int_range(len(new), dtype=pl.Int32, eager=True), new)


def figures(frame: Frame, *aggregates: nw.Expr) -> tuple[int, ...]:
    """Whole-table aggregates, which are 0 if there are no rows."""
    named = (aggregate.alias(f"_{place}") for place, aggregate in enumerate(aggregates))
    return tuple(int(value or 0) for value in fetched(frame.select(named)).row(0))


def keyed(frame: Frame, sizes: Mapping[str, int], target: str) -> Frame:
    """Add one number for each combination of columns below these sizes. It sorts as they do."""
    digits, bound = dict[str, int](), 1
    for name, size in sizes.items():
        if bound * size > _KEY_LIMIT:
            frame = densified(with_mixed_radix(frame, digits, target), target)
            bound = figures(frame, nw.col(target).max())[0] + 1
            digits = {target: bound}
        digits[name], bound = size, bound * size
    return with_mixed_radix(frame, digits, target)


def scrambled(frame: Frame, name: str, targets: Sequence[str]) -> Frame:
    """Add one or two 31-bit hashes of a key, the same on every engine. They are not secret."""
    hashes = list(zip(targets, _PRIMES, strict=False))
    frame = frame.with_columns((nw.col(name) % prime).alias(target) for target, prime in hashes)
    # A polynomial of degree 32, so that different short lists of keys don't have equal sums.
    for step in range(1, 6):
        moved = [(nw.col(target) + step * 123_456_791, prime) for target, prime in hashes]
        frame = frame.with_columns(number * number % prime for number, prime in moved)
    return frame


@_by_engine
def with_split_weights(frame: Frame, name: str, target: str, /) -> Frame:
    """Add a weight of 1 for each key from `numbered`, split evenly over the key's rows."""


@_by_engine
def weighed(frame: Frame, sizes: Mapping[str, int], weight: str | None, /) -> dict[str, pl.Series]:
    """For columns of codes below these sizes, the weight of each code's rows, or their number."""


@_by_engine
def distinct_by_group(
    frame: Frame, groups: Mapping[str, pl.Series], name: str, /
) -> dict[str, pl.Series]:
    """For columns of codes and each code's group, how many keys from `numbered` each group has."""
