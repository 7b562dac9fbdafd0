"""First weights from an earlier run, TorchRec or pretrained vectors. Private."""
