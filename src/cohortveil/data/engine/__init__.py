"""Operations on tables, the same on Polars and on Spark."""
