"""New labels for a column's values: levels, pooling, pseudonyms and date shifts."""
