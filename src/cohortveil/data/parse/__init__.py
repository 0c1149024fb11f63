"""Cells to typed values: what each column type accepts, and its coarser levels."""
