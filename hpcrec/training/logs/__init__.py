"""What a run reports. Private."""
