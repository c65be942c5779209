"""Saved models of every kind: the folder that holds one, and the predictions that it gives."""
