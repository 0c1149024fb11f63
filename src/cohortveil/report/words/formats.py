"""Figures and keys as a reader should see them."""

from collections.abc import Callable, Iterable

from cohortveil.findings.metrics import Format

Style = Callable[[float], str]

ATTACKS = {
    "confidence": "Confidence",
    "entropy": "Entropy",
    "loss": "Loss",
    "shadow": "Shadow models",
    "shadow_threshold": "Shadow threshold",
    "lira": "LiRA, online",
    "lira_offline": "LiRA, offline",
    "rmia": "RMIA",
}
OUTCOMES = {"exposed": "Exposed", "undetermined": "Undetermined", "not_detected": "Not detected"}
_GROUPS = {
    "all": "All patients",
    "release=released": "Released records",
    "release=suppressed": "Suppressed records",
}


def count(figure: float) -> str:
    return f"{figure:,.0f}"


def decimal(figure: float) -> str:
    return f"{figure:z.3f}".replace("-", "−")


def signed(figure: float) -> str:
    return f"{figure:+z.3f}".replace("-", "−")


def brief(figure: float) -> str:
    return count(figure) if 1000 <= abs(figure) < 1e15 else f"{figure:.3g}"


def percent(share: float) -> str:
    """Rounding never turns a few into none, or most into all."""
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def counted(figure: float, noun: str) -> str:
    return f"{count(figure)} {noun}{'' if figure == 1 else 's'}"


def group_name(group: str) -> str:
    return _GROUPS.get(group) or group.replace("=", ": ", 1)


STYLES: dict[Format, Style] = {
    **{"count": count, "decimal": decimal, "signed": signed, "percent": percent, "brief": brief},
    **{"megabytes": megabytes, "seconds": lambda it: f"{it:,.2f}" if it > 0.1 else f"{it:.2g}"},
}


def listed(names: Iterable[object], most: int = 6) -> str:
    """Names in quotes. A list that is cut says so."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > most + 1:
        return f"{', '.join(quoted[:most])} and {len(quoted) - most:,} more"
    return " and ".join(filter(None, (", ".join(quoted[:-1]), *quoted[-1:])))
