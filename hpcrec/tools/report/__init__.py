"""`report`. Private."""
