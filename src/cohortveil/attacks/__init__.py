"""Attacks on a model. They see scores or functions, never the model itself."""
