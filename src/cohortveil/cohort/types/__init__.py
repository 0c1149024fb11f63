"""What each column type accepts, how it is spelled, and its coarser levels."""
