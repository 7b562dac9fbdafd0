"""Flags to typed configs to one call. Private."""
