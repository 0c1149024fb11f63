"""A synthetic table: noisy moments of all pairs of columns, a model of them, and its rows."""
