"""What CI checks on its stand-in, with real CUDA graphs."""

from tests.training.graph_checks import *  # noqa: F403
