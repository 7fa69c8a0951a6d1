"""Load a job's model from the rule's inputs."""

from typing import TYPE_CHECKING, Any

from concept_directions.activations.study_model import StudyModel
from concept_directions.models.factory import load_backend
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware
from concept_directions.storage.json_files import load_json

if TYPE_CHECKING:
    from concept_directions.config import Settings


def load_study_model(inputs: Any, settings: "Settings") -> StudyModel:
    """`inputs` has the paths `model` and `plan`."""
    return StudyModel(
        *load_backend(ModelFiles.load(inputs.model), Hardware.from_settings(settings)), load_json(inputs.plan)
    )
