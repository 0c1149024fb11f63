"""Risk from someone who holds a population register or a table of their own."""
