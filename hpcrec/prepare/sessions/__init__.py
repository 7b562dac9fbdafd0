"""From raw logs of clicks to day folders of sessions. Private."""
