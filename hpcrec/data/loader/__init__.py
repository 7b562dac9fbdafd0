"""From a source of any kind to batches. Private."""
