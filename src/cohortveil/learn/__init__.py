"""Models with and without differential privacy, their accounting and their files."""
