"""Files, frames and databases to cells. Every reader gives a `SourceTable`."""
