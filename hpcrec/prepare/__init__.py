"""Raw logs to a prepared dataset, on all ranks, in bounded memory. Private."""
