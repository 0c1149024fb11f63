"""JSON Lines: one object a line. Each cell keeps its own type, whatever its column holds."""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from cohortveil.data.read.delimited import decoded, next_piece
from cohortveil.data.read.limits import MOST_COLUMNS
from cohortveil.data.read.table import (
    Request,
    SourceTable,
    from_cells,
    header_places,
    not_values,
)
from cohortveil.data.spelling import cell_text, header_key, number_text
from cohortveil.errors import InputError

# Numbers stay as they were written, so that no long id loses digits.
_DECODER = json.JSONDecoder(parse_float=number_text, parse_int=str)


def read_json_lines(stream: IO[bytes], request: Request, origin: str) -> SourceTable:
    """A key that an object lacks is a missing value."""
    wanted = None if request.wanted is None else set(map(header_key, request.wanted))
    keys: dict[str, str] = {}
    columns: dict[str, list[str | None]] = {}
    nested, lines = set(), list[int]()
    with decoded(stream, request.encoding, origin) as text:
        for line, record in _objects(text, origin):
            for name, value in record.items():
                if (key := keys.get(name)) is None:
                    key = keys[name] = header_key(name)
                    if len(keys) > MOST_COLUMNS:
                        raise InputError(f"{origin} has more than {MOST_COLUMNS:,} keys.")
                    if wanted is None or key in wanted:
                        columns.setdefault(key, [])
                if (cells := columns.get(key)) is None:
                    continue
                if len(cells) > len(lines):
                    raise InputError(f"Line {line} of {origin} has one key in two spellings.")
                if isinstance(value, list | dict):
                    nested.add(key)
                cells += [None] * (len(lines) - len(cells))
                cells.append(None if key in nested else cell_text(value))
            lines.append(line)
        if not lines:
            raise InputError(f"{origin} is empty.")
        names = {key: name for name, key in reversed(keys.items())}
        header = tuple(names[key] for key in dict.fromkeys(keys.values()))
        table = {}
        for name, place in header_places(header, request.wanted, origin).items():
            if (key := keys[header[place]]) not in nested:
                table[name] = columns[key] + [None] * (len(lines) - len(columns[key]))
            elif wanted is not None:
                raise not_values(name, origin)
        return SourceTable(from_cells(table, lines, origin), header, origin, "line")


def _objects(text: IO[str], origin: str) -> Iterator[tuple[int, dict[str, Any]]]:
    pieces = iter(lambda: next_piece(text, origin), "")
    for number, line in enumerate((line for it in pieces for line in io.StringIO(it)), start=1):
        if line.isspace():
            continue
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {number} of {origin} is not a JSON object. JSON Lines has one whole "
                "object on each line."
            )
        yield number, record
