"""Numbers and ages, and bands of them."""

import polars as pl

from cohortveil.data.schema import DecimalMark
from cohortveil.data.spelling import as_text

OLDEST = 90
"""Ages from here on are pooled."""
OLDEST_LABEL = f"{OLDEST}+"
AGE_WIDTHS = (5, 10, 20, 40)

_GROUPED = r"^[-+]?[1-9][0-9]{{0,2}}({0}[0-9]{{2,3}})*{0}[0-9]{{3}}({1}[0-9]*)?$"
_COMMA_GROUPED = _GROUPED.format(",", r"\.")
_POINT_GROUPED = _GROUPED.format(r"\.", ",")
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_BEYOND = "^[<>]=? ?"
_NUMBER_BAND = r"^\[(-?[0-9.e+-]+), (-?[0-9.e+-]+)\)$"
_AGE_BAND = r"^\[?([0-9]+) ?(?:-|–|~|to|,) ?([0-9]+)([)\]]?)$"
_OPEN_AGE = r"^(?:(>|over|>=|≥) ?([0-9]+)|([0-9]+) ?(?:\+|이상|(?:and|or) (?:over|older)))$"
_AGE_UNIT = r" ?(?:세|살|years? old|years?|yrs?|y/?o|y)( ?이상)?$"


def _compact(text: pl.Expr) -> pl.Expr:
    """Without the spaces and apostrophes that group digits, and with a plain minus sign."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
    is_grouped = text.str.contains(r"^[-+]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]*)?$")
    return pl.when(is_grouped).then(text.str.replace_all("[ '\u2019]", "")).otherwise(text)


def _read_with(text: pl.Expr, mark: DecimalMark) -> pl.Expr:
    other, grouped = (",", _COMMA_GROUPED) if mark == "." else (".", _POINT_GROUPED)
    bare = text.str.replace_all(other, "", literal=True)
    readable = text.str.contains(grouped) | (bare == text)
    return pl.when(readable).then(bare.str.replace(",", ".").cast(pl.Float64, strict=False))


def decimal_mark(text: pl.Series) -> DecimalMark | None:
    """The mark that these cells show, if they show exactly one."""
    marked = text.filter(text.str.contains("[.,]"))
    if not marked.cast(pl.Float64, strict=False).has_nulls():
        return None if marked.str.contains(_EITHER_WAY).all() else "."
    cells = _compact(pl.lit(marked))
    point, comma = _read_with(cells, ".").is_not_null(), _read_with(cells, ",").is_not_null()
    shown = pl.select(point=(point & ~comma).any(), comma=(comma & ~point).any()).row(0)
    return "." if shown == (True, False) else "," if shown == (False, True) else None


def _number(text: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """Null where unreadable, or where a mark before three digits could mean two things."""
    plain = text.cast(pl.Float64, strict=False)
    if mark != "," and plain.null_count() == text.null_count():
        return plain
    shown = decimal_mark(text)
    cells = _compact(pl.lit(text))
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    either = pl.coalesce(comma, point) if (mark or shown) == "," else pl.coalesce(point, comma)
    contradicted = bool(mark and shown and mark != shown)
    unsettled = cells.str.contains(",") & (not mark and not shown)
    unclear = cells.str.contains(_EITHER_WAY) & (unsettled | contradicted)
    return pl.select(pl.when(~unclear).then(either)).to_series()


def _spelled(numbers: pl.Series) -> pl.Series:
    return as_text(numbers).replace("-0", "0")


def parse_numbers(text: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """Numbers, bands, and results beyond a laboratory's range such as `<0.1`."""
    if not text.str.contains(r"^[<>≤≥\[]").any():
        return _spelled(_number(text, mark))
    text = text.str.replace_many(["≤", "≥"], ["<=", ">="])
    side = text.str.extract(f"({_BEYOND})").fill_null("").str.strip_chars()
    labels = side + _spelled(_number(text.str.replace(_BEYOND, ""), mark))
    return text.zip_with(text.str.contains(_NUMBER_BAND), labels)


def _edges(labels: pl.Series, band: str) -> tuple[pl.Series, pl.Series]:
    exact = labels.cast(pl.Float64, strict=False)
    if exact.null_count() == labels.null_count():
        return exact, exact
    low, high = (labels.str.extract(band, side).cast(pl.Float64, strict=False) for side in (1, 2))
    return exact.fill_null(low), exact.fill_null(high)


def number_midpoints(labels: pl.Series) -> pl.Series:
    """A result such as `<0.1` counts as its bound."""
    low, high = _edges(labels.str.strip_chars_start("<>="), _NUMBER_BAND)
    return low.zip_with(low == high, (low + high) / 2)


def number_bands(labels: pl.Series, width: float) -> pl.Series:
    """Bands `[low, high)` from multiples of the width. A wider or open band stays as it is."""
    low, high = _edges(labels, _NUMBER_BAND)
    # Rounding keeps 0.3 in [0.3, 0.4), although 0.3 / 0.1 is just below 3.
    band = (low / width).round(9).floor()
    start, end = (_spelled(((band + side) * width).round_sig_figs(14)) for side in (0, 1))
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


def parse_ages(text: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """Years, `20-29` or `85+`. Whatever shows an age over 89 becomes `90+`."""
    bare = text.str.normalize("NFKC").str.to_lowercase().str.replace(_AGE_UNIT, "${1}")
    bare = bare.str.replace(r"^만 ?", "").str.replace(r"^([0-9])0 ?대$", "${1}0-${1}9")
    bare = bare.str.replace(r"^(?:<|under) ?([0-9]+)$", "[0-${1})").str.replace("^(?:<=|≤) ?", "0-")
    years = _number(bare, mark)

    def whole(pattern: str, group: int) -> pl.Expr:
        return pl.lit(bare).str.extract(pattern, group).cast(pl.Int64, strict=False)

    low = whole(_AGE_BAND, 1)
    high = whole(_AGE_BAND, 2) - (pl.lit(bare).str.extract(_AGE_BAND, 3) == ")").cast(pl.Int64)
    beyond = pl.lit(bare).str.extract(_OPEN_AGE, 1).is_in([">", "over"]).cast(pl.Int64)
    onward = pl.coalesce(whole(_OPEN_AGE, 2) + beyond, whole(_OPEN_AGE, 3))
    return pl.select(
        pl.when(pl.coalesce(pl.lit(years.fill_nan(None)), low, onward) >= OLDEST)
        .then(pl.lit(OLDEST_LABEL))
        .when(pl.lit(years) >= 0)
        .then(pl.lit(_spelled(years)))
        .when(low <= high)
        .then(pl.format("{}-{}", low, high))
        .otherwise(pl.format("{}+", onward))
    ).to_series()


def age_midpoints(labels: pl.Series) -> pl.Series:
    """An open band such as `90+` counts as its start."""
    low, high = _edges(labels.str.strip_suffix("+"), _AGE_BAND)
    return (low + high) / 2


def age_bands(labels: pl.Series, width: int) -> pl.Series:
    """Bands of whole years from 0. The last one ends at 89, and a wider band stays as it is."""
    low, high = _edges(labels, _AGE_BAND)
    start = (low // width * width).cast(pl.Int64)
    end = (start + width - 1).clip(upper_bound=OLDEST - 1)
    bands = start.cast(pl.String) + ("" if width == 1 else "-" + end.cast(pl.String))
    return bands.zip_with((high < end + 1).fill_null(False), labels)
