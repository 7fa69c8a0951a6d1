"""Which evaluation targets a study's report covers."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from concept_directions.reporting.catalog import FIGURES_BY_TARGET
from concept_directions.storage.json_files import load_json

_COMPLETE_TARGETS = [*FIGURES_BY_TARGET, "directions"]


def list_report_targets(requested: Collection[str], record_path: Path, fingerprint: str) -> list[str]:
    """The `requested` targets, and those of the previous report if its `fingerprint` is the same.

    With the same data, model and settings, the earlier results are current, so including them starts no job.
    """
    targets = set(requested) & FIGURES_BY_TARGET.keys()
    if not targets or {"all", "directions"} & set(requested):
        return _COMPLETE_TARGETS
    with suppress(ValueError, FileNotFoundError):
        if (record := load_json(record_path))["fingerprint"] == fingerprint:
            targets.update(record["targets"])
    # Every verdict rests on the one for reading, and `stability` runs the steering jobs.
    targets.update(["classification", *["steering"] * ("stability" in targets)])
    return [target for target in _COMPLETE_TARGETS if target in targets]
