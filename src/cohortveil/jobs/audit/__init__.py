"""`audit`: every attack on a model that was trained elsewhere."""
