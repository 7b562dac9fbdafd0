"""Day folders of sessions as batches. Private."""
