"""Programs that run on each rank. All take the flags of `hpcrec train`."""
