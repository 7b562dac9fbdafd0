"""Encoded click data, in each of its layouts. Private."""
