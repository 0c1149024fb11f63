"""Tables of patients by any columns, with exact discrete noise and intervals."""
