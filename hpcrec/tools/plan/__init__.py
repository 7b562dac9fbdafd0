"""`plan`. Private."""
