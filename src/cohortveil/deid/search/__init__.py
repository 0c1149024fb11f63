"""Finding the least generalization that meets a requirement."""
