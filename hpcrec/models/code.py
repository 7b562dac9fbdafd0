"""A user's class, as --model names it: found, copied into a run, and run with its errors shown."""

import hashlib
import importlib
import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from hpcrec.errors import InputError, JobError
from hpcrec.storage.atomic import atomic_path

FOLDER = "code"  # In a run, a sweep or an exported model.
_PACKAGE = str(Path(__file__).parents[1]) + "/"
_PLUMBING = ("<frozen ", "/importlib/", "/contextlib.py", "/torch/nn/modules/module.py")


def file_in(model: str) -> Path | None:
    """None for a module's class, and for a built-in name."""
    place = model.rpartition(":")[0]
    return Path(place).expanduser() if place.endswith(".py") or "/" in place else None


def with_file(model: str, file: Path) -> str:
    return f"{file}:{model.rpartition(':')[2]}"


class ModelCode:
    """A file is read once, here, so that later edits change neither what runs nor what is kept."""

    def __init__(self, model: str) -> None:
        self._model, self.file = model, file_in(model)
        self._place, _, self.class_name = model.rpartition(":")
        try:
            self._source = self.file.read_bytes() if self.file else b""
        except OSError as error:
            raise InputError(
                f"--model: {self.file} cannot be read ({error.strerror}). Check the path."
            ) from error

    @cached_property
    def digest(self) -> str:
        """Of the file that defines the class. What that imports is left out."""
        source = self._source if self.file else Path(inspect.getfile(self.loaded)).read_bytes()
        return hashlib.sha256(source).hexdigest()[:12]

    def kept_in(self, folder: Path) -> str:
        """What --model is, once `keep` has copied the file there. A module is not copied."""
        if self.file is None:
            return self._model
        return with_file(self._model, folder / FOLDER / self.digest / self.file.name)

    def keep(self, folder: Path) -> None:
        if copy := file_in(self.kept_in(folder)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(copy) as temporary:
                temporary.write_bytes(self._source)

    @cached_property
    def loaded(self) -> Any:
        """The class. This runs the user's code."""
        with users_errors(self._place):
            module = self._run_file(self.file) if self.file else self._import()
        if not hasattr(module, self.class_name):
            own = [
                name
                for name, value in vars(module).items()
                if isinstance(value, type) and value.__module__ == module.__name__
            ]
            raise InputError(
                f"--model: {self._place} has no {self.class_name}. Its classes are: "
                f"{', '.join(own) or 'none'}."
            )
        return getattr(module, self.class_name)

    def _run_file(self, file: Path) -> ModuleType:
        module, name = ModuleType(f"hpcrec_model_{self.digest}"), str(file)
        module.__file__ = name
        sys.modules[module.__name__] = module  # Dataclasses and annotations look it up.
        lines = decode_source(self._source).splitlines(keepends=True)
        linecache.cache[name] = len(self._source), None, lines, name
        try:
            exec(compile(self._source, name, "exec"), vars(module))
        except ModuleNotFoundError as error:
            if any(file.with_name(f"{error.name}{end}").exists() for end in ("", ".py")):
                error.add_note(
                    "A run keeps only the one file, so it cannot import its neighbours. Join the "
                    "files, or install the others or add their folder to PYTHONPATH."
                )
            raise
        return module

    def _import(self) -> ModuleType:
        if "" not in sys.path:
            sys.path.append("")  # The working folder, as under `python -m`.
        try:
            return importlib.import_module(self._place)
        except ModuleNotFoundError as error:
            if not f"{self._place}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                f"--model: there is no module {self._place}. Install it, add its folder to "
                "PYTHONPATH, or give FILE.py:CLASS."
            ) from error


@contextmanager
def users_errors(name: str) -> Iterator[None]:
    """Turns an exception into one message with the user's own frames, and none of ours."""
    try:
        yield
    except (JobError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which has advice of its own.
            raise
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [
            frame
            for frame in shown.stack
            if not frame.filename.startswith(_PACKAGE)
            and not any(part in frame.filename for part in _PLUMBING)
        ]
        raise InputError(f"{name} failed.\n{''.join(shown.format()).rstrip()}") from error
