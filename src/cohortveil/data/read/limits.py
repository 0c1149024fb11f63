"""The largest input that is read. Each limit lies well above real extracts."""

MOST_COLUMNS = 20_000
LONGEST_CELL = 1_000_000
"""In bytes."""
LONGEST_ROW = 16_000_000
"""In characters of a text file."""
ALWAYS_READ_SPAN = 5_000_000
"""Rows times columns up to a sheet's last filled cell. Each costs 32 bytes, filled or not."""
MOST_SPAN_FOR_A_CELL = 25
"""A larger sheet may span this many cells for each that is filled."""
LARGEST_UNPACKED = 64 * 10**9
"""In bytes, for a zip member, a gzipped file or a workbook."""
HIGHEST_PACKING_RATIO = 500
"""Unpacked over packed size. Tables reach about 50, and deflate's ceiling is about 1,030."""
ALWAYS_UNPACKED = 100 * 10**6
"""Up to this many bytes are unpacked whatever the ratio."""
