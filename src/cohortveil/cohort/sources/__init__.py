"""Readers for each kind of source. All of them give a `Table`."""
