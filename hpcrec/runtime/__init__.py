"""A rank's device, threads, memory and signals. Private."""
