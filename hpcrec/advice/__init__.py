"""What to know before the queue: whether the machine works, and what a job will need. Private."""
