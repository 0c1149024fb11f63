"""The guesses behind a drafted study file."""
