"""Where a rank keeps the rows that are not in its slots: in memory, or in files. Private."""
