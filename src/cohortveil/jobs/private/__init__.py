"""`synthesize` and `count`: products that are decided on by their guarantee alone."""
