"""Layers and losses that models share. Private."""
