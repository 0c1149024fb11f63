"""Attribute inference: guessing a sensitive value with the help of a model."""
