"""What a run needs in memory, and whether it fits. Private."""
