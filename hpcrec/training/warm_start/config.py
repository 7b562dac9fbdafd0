"""Settings of where a run's first weights come from."""

from dataclasses import dataclass
from pathlib import Path

from hpcrec.errors import InputError
from hpcrec.options import Options, option


@dataclass(frozen=True)
class InitConfig(Options):
    """First weights (default: random)"""

    alternatives = (("init_from", "init_vectors"),)

    init_from: Path | None = option(
        None,
        "go on from this run, whose settings become the defaults, or from a TorchRec state dict",
    )
    init_vectors: tuple[str, ...] | None = option(
        None, "COLUMN=FILE: that table starts from the file's values and their vectors"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vector_files()

    def vector_files(self) -> list[tuple[str, Path]]:
        parts = [text.partition("=") for text in self.init_vectors or ()]
        if not all(column and file for column, _, file in parts):
            raise InputError("--init-vectors takes COLUMN=FILE, as in item=vectors.parquet.")
        return [(column, Path(file).expanduser()) for column, _, file in parts]

    def pinned(self) -> "InitConfig":
        vectors = tuple(f"{column}={file.absolute()}" for column, file in self.vector_files())
        return InitConfig(self.init_from and self.init_from.absolute(), vectors or None)
