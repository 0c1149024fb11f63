"""Metrics and intervals that resample whole patients."""
