"""A second torch device over host memory that behaves like CUDA at its most hostile.

Work runs as late as CUDA's rules allow, so a missing copy or wait changes results or raises.
Installing cannot be undone and changes `torch.accelerator`: do it in a process of its own.
"""

from tests.standin.registration import install

__all__ = ["install"]
