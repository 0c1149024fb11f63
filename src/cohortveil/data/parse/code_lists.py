"""Cells that hold several codes. Such a cell is a set: its codes once each, in sorted order."""

import numpy as np
import polars as pl

from cohortveil.arrays import IntArray
from cohortveil.data.spelling import as_text


def split(text: pl.Series, separator: str | None) -> tuple[IntArray, pl.Series]:
    """Which cell holds each code, and the codes. An empty cell or part gives one null."""
    if separator is None:
        return np.arange(len(text)), text
    # Spaces around a separator don't count, and one that is a space stands for any white space.
    mark = separator.strip()
    parts = text.str.split(mark) if mark else text.str.replace_all(r"\s+", " ").str.split(" ")
    codes = pl.DataFrame({"code": parts}).with_row_index("owner").explode("code")
    return codes["owner"].to_numpy().astype(np.int64), as_text(codes["code"])


def joined(owners: IntArray, codes: pl.Series, cells: int, separator: str) -> pl.Series:
    """Each cell from its codes, or null if it has none."""
    code = pl.col("code")
    found = pl.DataFrame({"owner": owners, "code": codes}).drop_nulls().unique()
    found = (
        found.sort(code.str.to_lowercase(), code).group_by("owner").agg(code.str.join(separator))
    )
    return pl.repeat(None, cells, dtype=pl.String, eager=True).scatter(
        found["owner"], found["code"]
    )
