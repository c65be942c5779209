"""The figures of `select features`."""
