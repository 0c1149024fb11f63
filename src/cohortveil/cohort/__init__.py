"""Reading an extract into typed, coded columns."""
