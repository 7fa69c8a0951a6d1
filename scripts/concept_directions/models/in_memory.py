"""The models of a study that runs in the caller's process."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from concept_directions.config import Settings, get_judge_model, list_rewriter_models
from concept_directions.errors import UserError
from concept_directions.models.blocks import get_decoder_blocks
from concept_directions.models.hub import ModelFiles, fetch_model
from concept_directions.models.loading import prepare_for_generation
from concept_directions.models.reading import check_model_arguments
from concept_directions.models.replica import replicate_model

_MAX_THREAD_COUNT = 8  # each thread holds a few copies of one layer's activations


def prepare_loaded_model(
    model: Any, tokenizer: Any, settings: Settings, *, for_generation: bool = True
) -> tuple[Any, Any]:
    """A replica of `model` as `load_model` would return it, and its configuration as `load_config` would."""
    check_model_arguments(model, tokenizer)
    if settings.dtype not in ("auto", str(model.dtype).removeprefix("torch.")):
        raise UserError(
            f"`dtype` is {settings.dtype}, but `model` is in {model.dtype}. Load it in that dtype."
        )
    replica = replicate_model(model)
    path = Path(replica.name_or_path or "model")
    replica.name_or_path = path.resolve().name if path.is_dir() else str(path)  # results name no local path
    if for_generation:
        prepare_for_generation(replica, tokenizer)
    config = deepcopy(replica.config)
    config.get_text_config().num_hidden_layers = len(get_decoder_blocks(replica))
    return replica, config


def describe_loaded_model(model: Any) -> dict[str, Any]:
    revision = getattr(model.config, "_commit_hash", None)
    return {"name": model.name_or_path, "revision": revision or "unknown", "local": not revision}


def fetch_auxiliary_models(settings: Settings, *, judge: bool, rewriter: bool) -> dict[str, ModelFiles]:
    """The judge and the rewriter's models, by role."""
    names = ({"judge": get_judge_model(settings)} if judge else {}) | (
        list_rewriter_models(settings) if rewriter else {}
    )
    return {
        role: fetch_model(
            name,
            remote_code=name in settings.allow_remote_code,
            pickled_weights=name in settings.allow_pickled_weights,
        )
        for role, name in names.items()
        if name
    }


def count_threads() -> int:
    return min(torch.get_num_threads(), _MAX_THREAD_COUNT)
