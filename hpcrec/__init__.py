"""Recommendation models on MPI clusters, with embedding tables larger than device memory.

The public interface is the `hpcrec` command and the files it writes. Every module and
subpackage in here is private and may change in any release.
"""

import time

_STARTED_AT = time.time()

__version__ = "0.1.0"
__all__ = ["__version__"]
