"""Checkpoints on disk. They know nothing of what wrote them, nor on how many ranks. Private."""
