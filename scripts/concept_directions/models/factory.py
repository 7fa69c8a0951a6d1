"""Create the backend for a model."""

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from concept_directions.models.backend import Backend
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware, load_model
from concept_directions.models.optimized.backend import OptimizedBackend


def create_backend(model: PreTrainedModel) -> Backend:
    """It prepares the weights once, so keep it for repeated calls. It is for use by one thread."""
    return OptimizedBackend(model)


def load_backend(files: ModelFiles, hardware: Hardware) -> tuple[Backend, PreTrainedTokenizerBase]:
    model, tokenizer = load_model(files, hardware)
    return create_backend(model), tokenizer
