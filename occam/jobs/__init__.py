"""Specs, job kinds and the executors that run their tasks."""
