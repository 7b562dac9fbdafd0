"""The `hpcrec` command."""

import sys
import time

from hpcrec.cli.commands import COMMANDS
from hpcrec.cli.log_output import printing_log
from hpcrec.cli.parser import parse
from hpcrec.comm import launcher
from hpcrec.errors import JobError, describe

_WAIT_FOR_RANK_0_SECONDS = 5


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        values = parse(arguments or ["--help"])
        command = COMMANDS[values["command"]]
        if command.on_all_ranks:
            launcher.refuse_torchrun(arguments)
        elif launcher.launched_rank() > 0:
            return 0
        with printing_log(is_root=launcher.launched_rank() == 0):
            return command.run(values) or 0
    except (Exception, KeyboardInterrupt) as error:
        message, status = describe(error)
        if isinstance(error, JobError) and launcher.launched_rank() > 0:
            # Every rank has this error. Leaving first would get rank 0 killed before it reports.
            time.sleep(_WAIT_FOR_RANK_0_SECONDS)
        else:
            print(message, file=sys.stderr, flush=True)
        return status
