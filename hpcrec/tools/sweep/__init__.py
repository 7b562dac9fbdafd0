"""`sweep`. Private."""
