"""Stored results as words and pages."""
