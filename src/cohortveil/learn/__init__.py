"""Models with and without differential privacy, and their files."""
