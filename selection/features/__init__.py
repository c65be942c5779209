"""`select features`: which columns of a table matter, how surely, and in what shape."""
