"""What a kind of log, clicks or sessions, provides to the driver of `prepare`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from hpcrec.data.clicks.manifest import STAGING, Manifest
from hpcrec.data.raw.config import ColumnsConfig, JobConfig, PrepareConfig, SessionLogConfig
from hpcrec.data.raw.given_splits import check_validation_from
from hpcrec.data.raw.rules import ReadingRules
from hpcrec.data.raw.text.layout import Finder, Layout
from hpcrec.data.sessions.manifest import SessionManifest
from hpcrec.prepare.parsing import Chunk, Collector
from hpcrec.prepare.vocabulary.retiring import Extension
from hpcrec.prepare.work import Work

AnyManifest = TypeVar("AnyManifest", Manifest, SessionManifest)


@dataclass(frozen=True)
class PrepareRequest:
    """The command line of `prepare`. With --extend, `source` may be left out."""

    source: str | None
    inputs: list[Path]
    out: Path
    config: PrepareConfig
    columns: ColumnsConfig
    sessions: SessionLogConfig
    job: JobConfig
    flagged: dict[str, list[Path]] = field(default_factory=dict)  # --train, --validation, --test
    splitting_flag: str | None = None  # One that splits all rows, even if they come split.
    given_splits: dict[Path, str] = field(default_factory=dict)  # By file. The driver finds them.


class Stages(ABC, Generic[AnyManifest]):
    """Made on rank 0 and sent to the others. `earlier` describes the dataset in --extend."""

    MANIFEST: ClassVar[str]  # The name of the file that is written last.
    READING_SHARE: ClassVar[float]  # Of the job's time, roughly.

    # All that changes the dataset, and all that changes a parsed chunk, in JSON's types.
    settings: Any
    parser_settings: Any
    rules: ReadingRules

    def __init__(self, request: PrepareRequest, paths: list[Path], earlier: AnyManifest | None):
        self.config, self.folder = request.config, request.out / STAGING
        self.earlier: AnyManifest | None = earlier
        self.given_splits = request.given_splits
        check_validation_from(self.config.validation_from, {*self.given_splits.values()})
        self.extension = Extension.after(earlier, request.config.forget_after)

    @staticmethod
    @abstractmethod
    def read_manifest(folder: Path) -> AnyManifest | None: ...

    @staticmethod
    @abstractmethod
    def is_content(name: str) -> bool:
        """Whether a folder of this name belongs to such a dataset."""

    @abstractmethod
    def finder(self) -> Finder: ...

    @abstractmethod
    def collector(self, layout: Layout) -> Collector: ...

    @abstractmethod
    def estimate_bytes(self, rows: int, notes: Any) -> tuple[float, float]:
        """The sizes of a parsed chunk's later scratch files, and of its output."""

    @abstractmethod
    def encode(self, chunks: list[Chunk], skipped_rows: int, work: Work) -> AnyManifest | None:
        """Collective. Writes the dataset to `self.folder`, and returns its manifest on rank 0."""

    @staticmethod
    @abstractmethod
    def describe(manifest: AnyManifest, out: Path) -> str: ...
