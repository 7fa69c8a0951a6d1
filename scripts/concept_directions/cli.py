"""The `concept-directions` command: the workflow, in the current directory."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = str(ROOT / "Snakefile")


def main() -> None:
    from snakemake.cli import main as snakemake

    snakemake(["--snakefile", SNAKEFILE, "--cores", "all", *map(_resolve_bundled_path, sys.argv[1:])])


def _resolve_bundled_path(argument: str) -> str:
    """`presets/...` and `profiles/...` name the bundled files, unless the current directory has that path."""
    is_bundled = argument.startswith(("presets/", "profiles/")) and not Path(argument).exists()
    return str(ROOT / argument) if is_bundled else argument


if __name__ == "__main__":
    main()
