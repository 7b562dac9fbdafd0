"""The job templates. The package holds them too, for users without a clone."""

import os
import shlex
import sys
from pathlib import Path

from hpcrec.errors import InputError
from hpcrec.storage.atomic import write_text
from hpcrec.storage.outputs import check_folder, starts_with_mark

# In a clone, its folders are links to those at the top.
PACKAGED = Path(__file__).parent / "scripts"
_SITE = Path("slurm/site.sh")


def copy_templates(out: Path, overwrite: bool) -> None:
    """Lays them out as a clone does. An existing site.sh is the user's, and stays."""
    out = check_folder(out, "the folder")
    texts = {
        path.relative_to(PACKAGED): path.read_text()
        for pattern in ("slurm/*.sbatch", "slurm/*.sh", "wrappers/*.sh")
        for path in sorted(PACKAGED.glob(pattern))
    }
    if venv := own_environment():
        texts[_SITE] += "\n# The environment that hpcrec is installed in.\n"
        texts[_SITE] += f"[[ -n ${{VENV:-}} ]] || VENV={shlex.quote(venv)}\n"
    if (out / _SITE).exists():
        del texts[_SITE]
    for name, text in texts.items():
        if not overwrite and (out / name).exists() and (out / name).read_bytes() != text.encode():
            raise InputError(
                f"{out / name} differs from this version's. Give --overwrite, or another folder."
            )
    for name, text in texts.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        write_text(out / name, text)
        if name.parent.name == "wrappers":
            (out / name).chmod(0o755)


def site_file() -> Path:
    """The user's settings: in HPCREC_HOME, in the working folder, or beside this package."""
    if home := os.environ.get("HPCREC_HOME"):
        if not (home / _SITE).is_file():
            raise InputError(f"HPCREC_HOME={home} has no {_SITE}. Correct it, or unset it.")
        return (home / _SITE).absolute()
    is_here = _SITE.is_file() and starts_with_mark(Path("slurm/job.sh"), "the templates share")
    return _SITE.absolute() if is_here else (PACKAGED / _SITE).resolve()


def own_environment() -> str | None:
    """None for a system's Python, whose folder must not go before the modules on PATH."""
    is_own = sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir()
    return sys.prefix if is_own else None
