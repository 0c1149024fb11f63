"""What the reports say of a synthetic table or of counts, to a board and to a recipient."""
