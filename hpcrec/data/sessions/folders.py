"""Finds the day folders of a session dataset. Light, as the parser asks what a dataset holds."""

from pathlib import Path

MANIFEST = "sessions.json"
TRAIN, VALID, TEST = "train.parquet", "valid.parquet", "test.parquet"


def holds_sessions(folder: Path) -> bool:
    try:
        return (folder / MANIFEST).exists() or bool(day_folders(folder))
    except OSError:  # Whoever opens the dataset says what is wrong with the path.
        return False


def holds_histories(folder: Path) -> bool:
    """Whether `prepare` has split each user's history, and made no day folders."""
    return (folder / MANIFEST).exists() and (folder / TRAIN).exists()


def day_folders(folder: Path) -> list[tuple[int, Path]]:
    """By rising day."""
    numbered = (path for path in folder.iterdir() if path.name.isascii() and path.name.isdigit())
    return sorted(
        (int(path.name), path)
        for path in numbered
        if (path / TRAIN).exists() or (path / VALID).exists()
    )
