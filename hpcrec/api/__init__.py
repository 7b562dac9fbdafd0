"""The cache under a model and a training loop that are not ours. Import it from `hpcrec`."""
