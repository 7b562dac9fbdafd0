"""docs/reference.md lists the public interface, and nothing else."""

import re

import pytest

import hpcrec
from hpcrec.cli.commands import COMMANDS
from hpcrec.cli.flags import Parser
from tests.launch import ROOT

PAGE = (ROOT / "docs/reference.md").read_text()


def section(start):
    (text,) = (text for text in re.split(r"^#+ ", PAGE, flags=re.M) if text.startswith(start))
    return text


def flags_of(command):
    COMMANDS[command].add_arguments(parser := Parser(add_help=False))
    return parser.flags


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_listed_under_its_command(command):
    text, own = section(f"`hpcrec {command}"), flags_of(command)
    listed = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))
    shared = own & flags_of("train") if "the flags of `train`" in text else set()
    assert listed | shared == own


def test_every_public_name_is_listed():
    module = (ROOT / "hpcrec/torchrec.py").read_text()  # Importing TorchRec takes seconds.
    inner = re.findall(r"\w+", re.search(r"^__all__ = (.*)", module, re.M)[1])
    listed = re.findall(r"`hpcrec\.([\w.]+)`", section("Python"))
    assert sorted(listed) == sorted([*hpcrec.__all__, *(f"torchrec.{name}" for name in inner)])
    assert set(dir(hpcrec)) == {name.partition(".")[0] for name in listed}
