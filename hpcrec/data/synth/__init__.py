"""Made-up logs. Private."""
