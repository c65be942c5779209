"""How a `probe rank` result is shown."""
