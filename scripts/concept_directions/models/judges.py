"""Check a judge's positive class without loading its weights."""

from typing import TYPE_CHECKING

from concept_directions.errors import UserError
from concept_directions.models.hub import ModelFiles
from concept_directions.models.labels import find_label_index
from concept_directions.storage.json_files import load_json

if TYPE_CHECKING:
    from concept_directions.config import Settings


def check_judge_label(judge: ModelFiles, settings: "Settings") -> None:
    labels = load_json(judge.base_directory / "config.json").get("id2label", {0: "LABEL_0", 1: "LABEL_1"})
    if settings.judge_label is None:
        raise UserError(
            f"Set `judge_label` to the positive class of {judge.name}: {', '.join(labels.values())}."
        )
    find_label_index(labels, settings.judge_label, judge.name)
