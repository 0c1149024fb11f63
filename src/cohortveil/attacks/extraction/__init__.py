"""Extraction: copying a model from its answers to queries."""
