"""From bytes to lines, cells and values. Private."""
