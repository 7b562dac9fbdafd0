from hpcrec.cli.command import Command, Values
from hpcrec.cli.flags import Parser, add_flags, as_path, build
from hpcrec.data.raw.config import SynthConfig

_LAYOUTS = ("criteo", "avazu", "yoochoose")


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("layout", choices=_LAYOUTS, help="the log's layout")
    parser.add_argument("file", type=as_path, metavar="FILE", help="compressed if it ends in .gz")
    add_flags(parser, SynthConfig)


def _run(values: Values) -> None:
    from hpcrec.data.synth.clicks import synth

    config = build(SynthConfig, values)
    synth(values["layout"], values["file"], config)
    print(f"Wrote {config.rows:,} rows to {values['file']}.")


COMMAND = Command(
    "synth", "write a made-up raw log", f"{'|'.join(_LAYOUTS)} FILE [flags]", _add_arguments, _run
)
