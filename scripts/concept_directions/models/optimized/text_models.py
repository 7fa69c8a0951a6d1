"""Shortcuts for the models that judge, check entailment or embed."""

from collections.abc import Callable
from contextlib import suppress

from torch import Tensor, nn
from transformers import PreTrainedModel

from concept_directions.models.optimized.capability_checks import is_within_rounding
from concept_directions.models.optimized.fusions import fuse_modules
from concept_directions.models.replica import replicate_model

# Their heads read the first token alone, and their blocks end in attention's output and a feed-forward pair.
FIRST_TOKEN_CLASSIFIERS = {
    f"{family}ForSequenceClassification"
    for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta", "Electra")
}


def optimize_text_model(
    model: PreTrainedModel, run_sample: Callable[[PreTrainedModel], Tensor]
) -> PreTrainedModel:
    """A faster replica, or `model` itself unless `run_sample` gives the same output on both."""
    replica = replicate_model(model)
    fuse_modules(replica)
    if type(replica).__name__ in FIRST_TOKEN_CLASSIFIERS:
        # The last three products run on the first token alone, since nothing reads the others.
        blocks = next(module for module in replica.modules() if isinstance(module, nn.ModuleList))
        for layer in [module for module in blocks[-1].modules() if isinstance(module, nn.Linear)][-3:]:
            layer.register_forward_pre_hook(lambda _layer, inputs: inputs[0][:, :1].contiguous())
    with suppress(Exception):  # each unsupported model raises its own error
        if is_within_rounding(model, run_sample(replica), run_sample(model)):
            return replica
    return model
