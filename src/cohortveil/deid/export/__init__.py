"""A release as rows, files and a data dictionary."""
