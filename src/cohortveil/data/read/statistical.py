"""SAS, SPSS and Stata files. Cells are the stored codes, not their value labels."""

import io
from typing import IO

from cohortveil.data.read.table import SourceTable, Wanted, compact, header_places, numbered_rows
from cohortveil.errors import InputError

READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
}


def read_statistical(
    stream: IO[bytes], ending: str, wanted: Wanted, encoding: str, origin: str
) -> SourceTable:
    import pyreadstat

    read = getattr(pyreadstat, READERS[ending])
    # These formats state their own encoding, which only a deliberate setting overrides.
    options = {"output_format": "polars", "encoding": None if encoding == "utf-8" else encoding}
    # The readers seek back and forth, which is slow in a packed file.
    file = stream if isinstance(stream, io.BufferedReader) else io.BytesIO(stream.read())
    try:
        header = read(file, metadataonly=True, **options)[1].column_names
        places = header_places(header, wanted, origin)
        file.seek(0)
        table = read(file, usecols=[header[place] for place in places.values()], **options)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        raise InputError(
            f"{origin} can't be read. It may be cut short, or need [data] encoding."
        ) from None
    columns = table.select(table[header[place]].alias(name) for name, place in places.items())
    return numbered_rows(compact(columns.lazy(), origin), header, origin)
