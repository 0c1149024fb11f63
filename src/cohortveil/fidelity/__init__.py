"""Whether a released or synthetic table still answers the questions that its source does."""
