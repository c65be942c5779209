"""Arrays that are costly to compute, kept on disk under a hash of what they were computed from."""
