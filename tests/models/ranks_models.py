"""On every rank: some commands, and then the last one again with a failure on rank 1."""

import json
import sys
from unittest.mock import patch

from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.errors import JobError
from hpcrec.models.layers.hidden import BatchNormRelu
from tests.checkpoints.scripted import play

for arguments, options in json.loads(sys.argv[1]):
    status, output = play(arguments, options)
    assert status == (75 if options else 0), output
if launched_rank() == 1:  # The others then wait for its share of the statistics.
    patch.object(BatchNormRelu, "forward", side_effect=JobError("a layer broke")).start()
sys.exit(main([*arguments, "--out", sys.argv[2]]))
