"""Models trained elsewhere, as functions that predict and refit."""
