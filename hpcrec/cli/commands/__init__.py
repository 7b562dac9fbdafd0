"""One module for each command. Each imports what is heavy only when it runs, so help is instant."""

from hpcrec.cli.commands import (
    doctor,
    evaluate,
    export,
    plan,
    predict,
    prepare,
    report,
    sweep,
    synth,
    templates,
    train,
    vectors,
    verify,
)

_MODULES = (
    synth, prepare, train, plan, doctor, evaluate, export, predict, vectors, sweep, report, verify,
    templates,
)  # fmt: skip
COMMANDS = {module.COMMAND.name: module.COMMAND for module in _MODULES}
