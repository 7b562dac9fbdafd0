"""`predict`. Private."""
