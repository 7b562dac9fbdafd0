"""Next-item prediction with the session transformer. Private."""
