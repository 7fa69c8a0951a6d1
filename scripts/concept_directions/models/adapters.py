"""Merge a PEFT adapter into its base model. peft is imported only for a model that has an adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from concept_directions.errors import UserError
from concept_directions.models.hub import ADAPTER_CONFIG, ModelFiles
from concept_directions.models.identity import identify_model


@contextmanager
def hide_adapter(directory: Path) -> Iterator[Path]:
    """Yield a view of `directory` without its adapter, whose loading report would replace the base model's."""
    if not (directory / ADAPTER_CONFIG).is_file():
        yield directory
        return
    with TemporaryDirectory() as view:
        for path in directory.iterdir():
            if not path.name.startswith("adapter_"):
                Path(view, path.name).symlink_to(path)
        yield Path(view)


def load_adapter_config(files: ModelFiles) -> Any:
    import peft

    config = peft.PeftConfig.from_pretrained(files.directory)
    if (
        config.is_prompt_learning
        or config.is_adaption_prompt
        or getattr(config, "alora_invocation_tokens", None)
    ):
        raise UserError(
            f"its {config.peft_type.value} adapter cannot be merged into the weights, as plain LoRA can."
        )
    return config


def merge_adapter(model: PreTrainedModel, files: ModelFiles) -> PreTrainedModel:
    import peft

    _resize_embeddings(model, peft.load_peft_weights(files.directory, device="cpu"))
    config = load_adapter_config(files)
    adapted = peft.PeftModel.from_pretrained(
        model, files.directory, config=config, torch_device="cpu", strict_adapter_check="error"
    )
    if getattr(model, "is_quantized", False):  # merging would quantize the adapter's small updates away
        return adapted.get_base_model().eval()
    adapter_scale = identify_model(model).adapter_scale if model.can_generate() else 0.0
    _untie_adapted_embeddings(model)
    merged = adapted.merge_and_unload(safe_merge=True)
    merged.merged_adapter_scale = adapter_scale
    return merged.eval()


def _resize_embeddings(model: PreTrainedModel, adapter_weights: dict[str, Any]) -> None:
    """An adapter that was trained with added tokens stores the whole embedding matrix."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    names = [name for name, module in model.named_modules() if module in layers]
    suffixes = tuple(f".{name}{part}.weight" for name in names for part in ("", ".base_layer"))
    row_counts = {len(weight) for key, weight in adapter_weights.items() if key.endswith(suffixes)}
    if row_counts - {len(layers[0].weight)}:
        model.resize_token_embeddings(max(row_counts), mean_resizing=False)


def _untie_adapted_embeddings(model: PreTrainedModel) -> None:
    """Merging into a tied weight would also change the layer that has no adapter."""
    layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    embedding, head = (getattr(layer, "base_layer", layer) for layer in layers)
    if head is not None and [embedding, head] != layers and head.weight is embedding.weight:
        head.weight = nn.Parameter(head.weight.detach().clone())
