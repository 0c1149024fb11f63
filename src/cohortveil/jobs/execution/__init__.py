"""What every job runs on: its input, workers, checkpoints, costs and provenance."""
