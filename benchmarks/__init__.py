"""Speed and memory against TorchRec. `make bench` runs it."""
