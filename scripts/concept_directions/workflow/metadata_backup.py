"""Keep Snakemake's record of a job's previous parameters when the job fails.

Snakemake deletes that record together with the job's outputs. The next run could then not detect that a
setting has changed, and would accept the downstream results of the old setting as up to date.
"""

from contextlib import suppress
from pathlib import Path

_METADATA_DIRECTORY = Path(".snakemake/metadata")


class MetadataBackup:
    def __init__(self) -> None:
        self._records: dict[Path, bytes] = {}

    def save_records(self) -> None:
        for path in _METADATA_DIRECTORY.rglob("*"):
            with suppress(FileNotFoundError, IsADirectoryError):  # a concurrent run may remove a record
                self._records[path] = path.read_bytes()

    def restore_deleted_records(self) -> None:
        for path, content in self._records.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
