"""The study file, and the jobs that turn it into results."""
