"""From a source's cells to a cohort of typed, coded columns."""
