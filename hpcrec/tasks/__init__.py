"""Model, loss and metrics behind the one interface that the loop uses. Private."""
