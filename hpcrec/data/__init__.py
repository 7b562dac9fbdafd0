"""Raw logs to a prepared dataset, and a dataset to batches. Private."""
