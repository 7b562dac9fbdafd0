"""Which rows are on a rank's device. Private."""
