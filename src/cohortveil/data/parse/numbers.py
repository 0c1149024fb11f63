"""Numbers, and bands of them."""

import polars as pl

from cohortveil.data.schema import DecimalMark
from cohortveil.data.spelling import as_text

_GROUPED = r"^[-+]?[1-9][0-9]{{0,2}}({0}[0-9]{{2,3}})*{0}[0-9]{{3}}({1}[0-9]*)?$"
_COMMA_GROUPED = _GROUPED.format(",", r"\.")
_POINT_GROUPED = _GROUPED.format(r"\.", ",")
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_BEYOND = "^[<>]=? ?"
_NUMBER_BAND = r"^\[(-?[0-9.e+-]+), (-?[0-9.e+-]+)\)$"
_CLOCK = r"^(-?)([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$"
_DIGITS = r"^(?:[<>≤≥=]+ ?)?([-+]?[0-9.,]+)(?: ?[\p{L}--[eE]].*)?$"
"""A number without a sign before it or a unit after it."""


def _compact(text: pl.Expr) -> pl.Expr:
    """Without the spaces and apostrophes that group digits, and with a plain minus sign."""
    text = text.str.replace("[⁰¹²³⁴-⁹]", "^")  # or 10⁵ would become 105
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    is_grouped = text.str.contains(r"^[-+]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]*)?$")
    return pl.when(is_grouped).then(text.str.replace_all("[ '\u2019]", "")).otherwise(text)


def _read_with(text: pl.Expr, mark: DecimalMark) -> pl.Expr:
    other, grouped = (",", _COMMA_GROUPED) if mark == "." else (".", _POINT_GROUPED)
    bare = text.str.replace_all(other, "", literal=True)
    readable = text.str.contains(grouped) | (bare == text)
    return pl.when(readable).then(bare.str.replace(",", ".").cast(pl.Float64, strict=False))


def decimal_marks(text: pl.Series) -> pl.DataFrame:
    """For each cell, the decimal mark that it `shows`, and whether it has a `point` or a `comma`.

    A cell such as `1.025` or `1,025` is `open`: its mark could also group thousands.
    """
    cell = pl.col("cell")
    marked = text.to_frame("cell").select(pl.when(cell.str.contains("[.,]")).then(cell))
    point, comma = cell.str.contains(".", literal=True), cell.str.contains(",", literal=True)
    if marked["cell"].cast(pl.Float64, strict=False).null_count() == marked["cell"].null_count():
        by_point, by_comma = cell.is_not_null(), cell.str.contains(_EITHER_WAY)
    else:
        marked = marked.select(_compact(cell).str.extract(_DIGITS))
        by_point, by_comma = (_read_with(cell, mark).is_not_null() for mark in (".", ","))
    shows = pl.when(by_point & ~by_comma).then(pl.lit(".")).when(by_comma & ~by_point)
    is_open = by_point & by_comma & (point | comma)
    found = marked.lazy().select(
        shows=shows.then(pl.lit(",")), open=is_open, point=point, comma=comma
    )
    return found.with_columns(pl.exclude("shows").fill_null(False)).collect()


def read_numbers(text: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """Each cell on its own. `mark` settles an open one; without it, only `1.025` is read."""
    plain = text.cast(pl.Float64, strict=False)
    if mark != "," and plain.null_count() == text.null_count():
        return plain
    cells = _compact(pl.lit(text))
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    either = pl.coalesce(comma, point) if mark == "," else pl.coalesce(point, comma)
    unsettled = cells.str.contains(_EITHER_WAY) & cells.str.contains(",") & (mark is None)
    return pl.select(pl.when(~unsettled).then(either)).to_series()


def _days(text: pl.Series) -> pl.Series:
    """A duration such as `36:00:00` counts days, as spreadsheets and frames count it."""
    sign, *parts = text.str.extract_groups(_CLOCK).struct.unnest()
    hours, minutes, seconds = (part.cast(pl.Float64) for part in parts)
    return (
        (hours * 3600 + minutes * 60 + seconds) / 86_400 * (1 - 2 * sign.str.len_bytes().cast(int))
    )


def spelled(numbers: pl.Series) -> pl.Series:
    return as_text(numbers).replace("-0", "0")


def parse_numbers(text: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """Numbers, bands, and results beyond a laboratory's range such as `<0.1`."""
    if not text.str.contains(r"^[<>≤≥\[]|:").any():
        return spelled(read_numbers(text, mark))
    text = text.str.replace_many(["≤", "≥"], ["<=", ">="])
    side = text.str.extract(f"({_BEYOND})").fill_null("").str.strip_chars()
    labels = side + spelled(
        read_numbers(text.str.replace(_BEYOND, ""), mark).fill_null(_days(text))
    )
    return text.zip_with(text.str.contains(_NUMBER_BAND), labels)


def edges(labels: pl.Series, band: str) -> tuple[pl.Series, pl.Series]:
    exact = labels.cast(pl.Float64, strict=False)
    if exact.null_count() == labels.null_count():
        return exact, exact
    low, high = (labels.str.extract(band, side).cast(pl.Float64, strict=False) for side in (1, 2))
    return exact.fill_null(low), exact.fill_null(high)


def number_midpoints(labels: pl.Series) -> pl.Series:
    """A result such as `<0.1` counts as its bound."""
    low, high = edges(labels.str.strip_chars_start("<>="), _NUMBER_BAND)
    return low.zip_with(low == high, (low + high) / 2)


def number_bands(labels: pl.Series, width: float) -> pl.Series:
    """Bands `[low, high)` from multiples of the width. A wider or open band stays as it is."""
    low, high = edges(labels, _NUMBER_BAND)
    # Rounding keeps 0.3 in [0.3, 0.4), although 0.3 / 0.1 is just below 3.
    band = (low / width).round(9).floor()
    start, end = (spelled(((band + side) * width).round_sig_figs(14)) for side in (0, 1))
    fits = low.is_finite() & ((high / width).round(9) <= band + 1)
    return ("[" + start + ", " + end + ")").zip_with(fits.fill_null(False), labels)


def number_widths(labels: pl.Series) -> tuple[float, ...]:
    """Up to five widths from ..., 0.5, 1, 5, 10, ..., each of which merges some values."""
    numbers = number_midpoints(labels).drop_nulls()
    numbers = numbers.filter(numbers.is_finite()).sort()
    if len(numbers) < 2:
        return ()
    tail = len(numbers) // 50
    span = numbers[-1 - tail] - numbers[tail]
    steps = (float(f"{digit}e{power}") for power in range(30, -10, -1) for digit in (5, 1))
    widths, classes = [], len(numbers)
    for width in reversed([step for step in steps if step <= span][:5]):
        if (fewer := (numbers / width).round(9).floor().n_unique()) < classes:
            widths.append(int(width) if width >= 1 else width)
            classes = fewer
    return tuple(widths)
