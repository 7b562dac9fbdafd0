"""Counts each feature's values and gives them ids. Private."""
