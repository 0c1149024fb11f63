"""Settings as TOML, with one line for each key as in a study file written by hand."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def toml_pairs(settings: Mapping[str, Any]) -> Iterator[str]:
    return (f"{toml_key(name)} = {_value(value)}" for name, value in settings.items())


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(toml_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return "".join(
        sign if sign.isprintable() else f"\\U{ord(sign):08x}"
        for sign in json.dumps(value, ensure_ascii=False)
    )
