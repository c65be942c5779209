"""Which columns of a table the data support."""
