"""`export`. Private."""
