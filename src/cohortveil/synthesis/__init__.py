"""Products that may go to anyone: a private synthetic table, and private tables of counts."""
