"""What every entry script needs: its settings, its log, its threads and its error message."""

import errno
import gc
import os
import site
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TextIO

from concept_directions.errors import UserError

if TYPE_CHECKING:
    from concept_directions.config import Settings

_ERROR_PREFIX = "ERROR: "


def _hide_snakemakes_packages() -> None:
    """Snakemake adds its own packages to a conda job's path, where libraries would find optional ones."""
    if Path(sys.prefix, "conda-meta").is_dir():
        allowed = {
            *site.getsitepackages(),
            site.getusersitepackages(),
            *os.getenv("PYTHONPATH", "").split(os.pathsep),
        }
        sys.path[:] = [entry for entry in sys.path if entry in allowed or not entry.endswith("-packages")]


def _limit_visible_gpus(gpu_count: int | None) -> None:
    """Keep the first `gpu_count` of the devices that the user or the scheduler made visible."""
    if gpu_count is not None:
        visible = os.getenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:gpu_count])


if "snakemake" in vars(sys.modules["__main__"]):  # a job's script, which imports this before any library
    _hide_snakemakes_packages()
    # Importing torch and transformers creates a million objects, which the default threshold scans many times.
    gc.set_threshold(200_000)
    # CUDA reads the variable once, possibly while a library is imported.
    _limit_visible_gpus(getattr(sys.modules["__main__"].snakemake, "resources", {}).get("gpu"))


class _Tee:
    """Writes to the terminal and to the log."""

    def __init__(self, terminal: TextIO, log: TextIO) -> None:
        self._terminal, self._log = terminal, log

    def write(self, text: str) -> int:
        with suppress(OSError):  # a full disk must not silence the message that says so
            self._log.write(text)
        return self._terminal.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)


@contextmanager
def run_job(script_globals: dict[str, Any]) -> Iterator[tuple[Any, "Settings"]]:
    """Yields the script's `snakemake` object, and those settings that the script and its imports read."""
    job, status = script_globals["snakemake"], 1
    os.environ["RAYON_NUM_THREADS"] = str(job.threads)  # Snakemake limits the other thread pools
    with Path(job.log[0]).open("w", encoding="utf-8", buffering=1) as log:
        tee: Any = _Tee(sys.stderr, log)
        with redirect_stdout(tee), redirect_stderr(tee):
            try:
                yield job, _build_namespace(job.params.get("settings", {}))
                status = 0
            except UserError as error:
                print(f"\n{_ERROR_PREFIX}{error}\n")
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    print(
                        f"\n{_ERROR_PREFIX}The disk is full. Free some space and run again; finished work is kept.\n"
                    )
                else:
                    traceback.print_exc()
    sys.exit(status)


def _build_namespace(values: dict[str, Any]) -> Any:
    """From {"steering.tokens": 24} to an object with `.steering.tokens`. Jobs then need no pydantic."""
    namespace = SimpleNamespace()
    for path, value in values.items():
        section, _, key = path.rpartition(".")
        setattr(vars(namespace).setdefault(section, SimpleNamespace()) if section else namespace, key, value)
    return namespace


def find_recent_errors(logs: Path, since: float) -> list[str]:
    """The messages of failed jobs, to be shown again below Snakemake's own account of the failure."""
    texts = [log.read_text(encoding="utf-8") for log in logs.rglob("*.log") if log.stat().st_mtime >= since]
    return sorted(
        {
            _ERROR_PREFIX + text.rpartition(f"\n{_ERROR_PREFIX}")[2].strip()
            for text in texts
            if f"\n{_ERROR_PREFIX}" in text
        }
    )


@contextmanager
def stop_on_user_error() -> Iterator[None]:
    """While the Snakefile is read: show the message alone."""
    try:
        yield
    except UserError as error:
        sys.exit(f"\n{_ERROR_PREFIX}{error}\n")
