"""The commands around training: `doctor`, `plan`, `sweep` and `report`. Private."""
