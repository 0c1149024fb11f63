"""Errors that a user can fix. Their messages never hold a patient's values."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class InputError(ValueError):
    """Bad input. The command line prints the message and exits with status 2."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class InputWarning(UserWarning):
    """Something about the input that a user should know. The command line prints the message."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{printable(by_folded[nearest[0]])}'?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the '{extra}' extra. "
            f'Install it from the cohortveil folder with: pip install ".[{extra}]"'
        ) from error
