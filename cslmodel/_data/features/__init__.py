"""The encoder behind `features`: from the columns of a table to a matrix."""
