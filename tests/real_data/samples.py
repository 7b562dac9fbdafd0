"""Real rows, whose terms keep them out of the project."""

import os
from pathlib import Path

import pytest


def criteo_samples():
    """The folder in HPCREC_CRITEO_SAMPLES. The other datasets' folders lie beside it."""
    if not os.environ.get("HPCREC_CRITEO_SAMPLES"):
        pytest.skip("needs real data: set HPCREC_CRITEO_SAMPLES", allow_module_level=True)
    return Path(os.environ["HPCREC_CRITEO_SAMPLES"])
