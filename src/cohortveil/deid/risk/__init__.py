"""How easily a patient can be picked out of a table."""
