"""Whether a model gives away who was in its training data."""
