"""The run folder, checkpoints and resuming. Private."""
