"""The command line's plumbing: flags from specs, progress bars, errors and exit codes."""
