"""Gradient descent with and without differential privacy."""
