"""Terminal tables, plots and HTML, drawn from a result document alone."""
