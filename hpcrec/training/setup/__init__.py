"""Builds a rank's trainer. Private."""
