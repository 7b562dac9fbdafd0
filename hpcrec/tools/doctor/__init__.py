"""`doctor`. Private."""
