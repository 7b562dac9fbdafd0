"""Raw logs: reading them, making them up, and encoding them as a dataset. Private."""
