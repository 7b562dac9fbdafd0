"""The recipes that come with hpcrec. Each is a TOML file whose first line describes it. Private."""

from pathlib import Path


def shipped_recipes() -> dict[str, Path]:
    files = sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: path for path in files}


def description(recipe: Path) -> str:
    return recipe.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
