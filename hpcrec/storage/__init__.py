"""Files that appear whole, are locked, carry a version or exceed memory. Private."""
