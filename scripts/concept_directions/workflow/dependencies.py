"""Record which files each published result was built from, and detect when one of them changes.

Snakemake evaluates only the ancestors of the requested targets. These manifests cover all other results.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from concept_directions.storage.json_files import load_json
from concept_directions.workflow.fingerprints import hash_bytes
from concept_directions.workflow.names import write_atomically
from concept_directions.workflow.sources import RESULTS, make_relative

_BLOCK_BYTES = 2**18
_MAX_BLOCK_COUNT = 64


@dataclass(frozen=True)
class JobFiles:
    inputs: list[str]
    outputs: list[str]
    pending: bool  # scheduled in this run and not finished


@dataclass
class Manifest:
    artifact_digest: str
    input_digests: dict[str, str | None]  # None for a missing file or a directory
    # Inputs that a run has scheduled. A failed job deletes these; other missing inputs were only cleaned up.
    invalidated: list[str] = field(default_factory=list)


class DependencyGraph:
    """The state of a run's jobs and of the files on disk at one point in time."""

    def __init__(self, jobs: Iterable[JobFiles], source_digests: dict[str, str | None]) -> None:
        """`source_digests` are those of `hash_sources` at the start of the run."""
        self._producers = {output: job for job in jobs for output in job.outputs}
        self._source_digests = source_digests
        self._digests: dict[str, str | None] = {}

    def find_changed_inputs(
        self, artifact: Path, artifact_digest: str, default_inputs: Iterable[Path]
    ) -> list[str]:
        """Update the manifest of `artifact`, and return the inputs that differ from it or are pending.

        `default_inputs` apply to an artifact that has no manifest and no job in this run.
        """
        manifest_path = artifact.with_name(f".{artifact.name}.inputs.json")
        stored = _load_manifest(manifest_path)
        job = self._producers.get(str(artifact))
        if job and not (job.pending and stored):
            digests = {path: self._get_digest(path) for path in self._find_ancestors(job)}
            built_from = {path: self._source_digests.get(path, digest) for path, digest in digests.items()}
            manifest = Manifest(artifact_digest, built_from)
        elif stored and stored.artifact_digest == artifact_digest:
            manifest = Manifest(**asdict(stored))
        else:  # written by an earlier release, or rebuilt by a run that was killed afterwards
            paths = stored.input_digests if stored else map(str, default_inputs)
            manifest = Manifest(artifact_digest, {path: self._get_digest(path) for path in paths})

        pending = {
            path
            for path in manifest.input_digests
            if path in self._producers and self._producers[path].pending
        }
        manifest.invalidated = sorted({*manifest.invalidated, *pending})
        if manifest != stored:
            write_atomically(manifest_path, json.dumps(asdict(manifest), indent=1, sort_keys=True))
        return sorted(
            path for path in manifest.input_digests if path in pending or self._has_changed(path, manifest)
        )

    def _has_changed(self, path: str, manifest: Manifest) -> bool:
        recorded, current = manifest.input_digests[path], self._get_digest(path)
        return recorded not in (None, current) and (current is not None or path in manifest.invalidated)

    def _find_ancestors(self, job: JobFiles) -> set[str]:
        # A table that the job itself writes reflects its settings.
        found: set[str] = {path for path in job.outputs if path.endswith(".csv")}
        queue = list(job.inputs)
        while queue:
            if (path := queue.pop()) not in found:
                found.add(path)
                queue += self._producers[path].inputs if path in self._producers else []
        return set(map(_normalize_path, found))

    def _get_digest(self, path: str) -> str | None:
        if path not in self._digests:
            self._digests[path] = _hash_content(Path(path))
        return self._digests[path]


def hash_sources(jobs: Iterable[JobFiles]) -> dict[str, str | None]:
    """The digests of the input files outside results/, which can be edited during a run."""
    paths = {path for job in jobs for path in job.inputs if not Path(path).is_relative_to(RESULTS)}
    return {_normalize_path(path): _hash_content(Path(path)) for path in paths}


def _normalize_path(path: str) -> str:
    return make_relative(path) if Path(path).is_absolute() else path


def _hash_content(path: Path) -> str | None:
    """Above 16 MiB, hash the size and evenly spaced blocks. Unlike a timestamp, this survives copying."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            blocks = [str(size).encode()]
            for offset in range(0, size, max(_BLOCK_BYTES, size // _MAX_BLOCK_COUNT)):
                file.seek(offset)
                blocks.append(file.read(_BLOCK_BYTES))
    except OSError:
        return None
    return hash_bytes(b"".join(blocks))


def _load_manifest(path: Path) -> Manifest | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return Manifest(**load_json(path))
    return None
