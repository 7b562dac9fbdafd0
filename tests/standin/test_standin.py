import sys
from pathlib import Path

from tests.launch import ROOT, run


def test_the_device_catches_hazards_and_matches_the_cpu():
    """The checks get their own process, since installing the device changes torch for good."""
    here = Path(__file__).parent
    checks = sorted(here.glob("check_*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    run(command, cwd=ROOT)
