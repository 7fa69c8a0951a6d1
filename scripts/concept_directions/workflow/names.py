"""Directory names under results/, such that no run overwrites another.

A claim is the hash of what identifies a data set, model or case study. It is stored with the results.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from concept_directions.workflow import fingerprints

CLAIM_FILE = ".claim"
_RESERVED_NAMES = {"case_studies", "index.html", "readme.md"}
# Jobs that run before the claim is written produce no files with these suffixes.
_RESULT_SUFFIXES = {".parquet", ".safetensors", ".jsonl", ".png", ".html"}


@dataclass
class NameAllocator:
    """`list_directories(name)` returns every directory that the owner of `name` writes to."""

    list_directories: Callable[[str], list[Path]]
    _allocated: dict[str, str] = field(default_factory=dict)

    def allocate_name(
        self,
        preferred_name: str,
        identity: Any,
        *,
        variant: bool = False,
        matches_results: Callable[[Path], bool] = lambda _directory: False,
    ) -> tuple[str, str]:
        """Return a name and its claim. A variant, or a name in use by another identity, gets a suffix.

        Results without a claim file count as another identity's, unless `matches_results(directory)`.
        """
        stem = sanitize_name(preferred_name)
        claim = fingerprints.hash_value(identity)

        def is_available(name: str) -> bool:
            if {self._allocated.get(name.lower(), claim), *self._read_claims(name)} != {claim}:
                return False
            if name != stem or self._read_claims(name):  # a suffix is itself a claim
                return True
            return all(map(matches_results, filter(_has_results, self.list_directories(name))))

        names = [f"{stem}-{claim[:6]}", f"{stem}-{claim}"]
        if not variant and stem.lower() not in _RESERVED_NAMES:
            names.insert(0, stem)
        # An identity keeps its suffix after the unsuffixed name becomes available.
        names.sort(key=lambda name: claim not in self._read_claims(name))
        name = next(filter(is_available, names), f"{stem}-{claim}")
        self._allocated[name.lower()] = claim
        return name, claim

    def _read_claims(self, name: str) -> set[str]:
        files = [directory / CLAIM_FILE for directory in self.list_directories(name)]
        return {file.read_text() for file in files if file.is_file()}


def sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:80] or "unnamed"


def write_claim(directory: Path, claim: str) -> None:
    """The claim is no rule's output, because it must outlive a failed rerun."""
    write_atomically(directory / CLAIM_FILE, claim)


def write_atomically(file: Path, text: str) -> None:
    """Write atomically, so that a concurrent reader never sees a partial file."""
    temporary_file = file.with_name(f"{file.name}.{os.getpid()}")
    temporary_file.write_text(text, encoding="utf-8")
    temporary_file.replace(file)


def _has_results(directory: Path) -> bool:
    return any(
        path.suffix in _RESULT_SUFFIXES or path.parent.name == "tables" for path in directory.rglob("*.*")
    )
