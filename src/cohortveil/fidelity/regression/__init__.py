"""The outcome's regression on both tables, and how far their intervals overlap."""
