"""From a cohort's columns to a model's inputs."""
