"""Gathers, sums and updates rows. Private."""
