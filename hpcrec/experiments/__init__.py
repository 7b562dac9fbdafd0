"""Sweeps over the flags of `train`, and reports that compare runs. Private."""
