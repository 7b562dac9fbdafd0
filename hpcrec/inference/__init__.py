"""Exports a run as a model, and scores raw rows with it. Private, but for `hpcrec.load`."""
