"""Click prediction, from training to scoring. Private."""
