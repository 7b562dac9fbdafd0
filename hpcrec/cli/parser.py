"""A command line to the values of its flags."""

from hpcrec import __version__
from hpcrec.cli.command import Values
from hpcrec.cli.commands import COMMANDS
from hpcrec.cli.flags import Parser, suggest, with_dashes
from hpcrec.cli.settings import train_config as train_config
from hpcrec.errors import InputError


def parse(arguments: list[str]) -> Values:
    arguments = with_dashes(arguments)
    parser = Parser(
        prog="hpcrec",
        description="Trains recommendation models whose embedding tables exceed device memory.",
        epilog="Flags may be written with - or _.\nExit status: 0 done, 2 bad input, "
        "75 stopped early with a checkpoint, 1 other.",
    )
    parser.add_argument("--version", action="version", version=f"hpcrec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS.values():
        own = commands.add_parser(
            command.name,
            usage=f"%(prog)s {command.usage}",
            help=command.help,
            description=command.help,
            shows_all="--help-all" in arguments,
        )
        if command.name in arguments:  # The others' flags would triple the time.
            command.add_arguments(own)

    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        chosen = commands.choices[parsed.command]
        hint = suggest(unknown[0].partition("=")[0], chosen.flags)
        raise InputError(f"unknown argument {unknown[0]}.{hint} See `{chosen.help_command}`.")
    return vars(parsed)
