"""Select the next token, greedily or by the model's sampling settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers as hf
from torch import Tensor

# (logits [rows, vocabulary], draws [rows] | None, history [rows, tokens] | None) -> tokens [rows]
Sampler = Callable[[Tensor, Tensor | None, Tensor | None], Tensor]
LogitsProcessor = Callable[[Tensor | None, Tensor], Tensor]
_BLOCK_SIZE = 256
_DEFAULT_TOP_K = 50  # as in `generate`


def build_sampler(model: hf.PreTrainedModel) -> Sampler:
    """Return `sample_tokens(logits, draws, history)`.

    `draws` are uniform on [0, 1); None selects the argmax of the unprocessed logits. `history` holds each row's
    prompt and generated tokens, left-padded with its first token; None skips the settings that depend on it.
    """
    penalties = _build_penalties(model.generation_config)
    warpers = _build_warpers(model.generation_config)

    def sample_tokens(logits: Tensor, draws: Tensor | None, history: Tensor | None = None) -> Tensor:
        if draws is None:
            return _compute_argmax(logits)
        scores = logits.float()
        history = None if history is None else history.to(scores.device, torch.int64)
        for process in warpers if history is None else penalties + warpers:
            scores = process(history, scores)
        cumulative = scores.softmax(-1).cumsum(-1)
        return (cumulative <= draws[:, None].to(logits.device) * cumulative[:, -1:]).sum(-1)

    return sample_tokens


def _build_penalties(config: hf.GenerationConfig) -> list[Any]:
    """The processors that read the history, in the order of `generate`."""
    processors = []
    if config.sequence_bias:
        processors.append(hf.SequenceBiasLogitsProcessor(config.sequence_bias))
    if config.repetition_penalty not in (None, 1):
        processors.append(hf.RepetitionPenaltyLogitsProcessor(float(config.repetition_penalty)))
    if config.no_repeat_ngram_size:
        processor = hf.NoRepeatNGramLogitsProcessor(config.no_repeat_ngram_size)
        processors.append(partial(_process_unpadded_rows, processor))
    if config.bad_words_ids:
        processors.append(hf.NoBadWordsLogitsProcessor(config.bad_words_ids, config.eos_token_id))
    return processors


def _build_warpers(config: hf.GenerationConfig) -> list[Any]:
    """The processors that read only the scores, in the order of `generate`."""
    top_k = _DEFAULT_TOP_K if config.top_k is None else config.top_k
    classes_and_values = [
        (hf.SuppressTokensLogitsProcessor, config.suppress_tokens),
        (hf.TemperatureLogitsWarper, config.temperature != 1 and float(config.temperature or 0)),
        (hf.TopHLogitsWarper, config.top_h),
        (hf.TopKLogitsWarper, max(top_k, 0)),
        (hf.TopPLogitsWarper, config.top_p != 1 and config.top_p),
        (hf.MinPLogitsWarper, config.min_p),
        (hf.TypicalLogitsWarper, config.typical_p != 1 and config.typical_p),
        (hf.EpsilonLogitsWarper, config.epsilon_cutoff),
        (hf.EtaLogitsWarper, config.eta_cutoff),
    ]
    return [warper_class(value) for warper_class, value in classes_and_values if value]


def _process_unpadded_rows(process: LogitsProcessor, history: Tensor, scores: Tensor) -> Tensor:
    """Padding would add n-grams to the history, and the result would depend on the batch."""
    starts = (history == history[:, :1]).cumprod(-1).sum(-1) - 1
    return torch.cat(
        [process(history[row, None, start:], scores[row, None]) for row, start in enumerate(starts.tolist())]
    )


def _compute_argmax(logits: Tensor) -> Tensor:
    """On a CPU `amax` is vectorised and `argmax` is not, so first find the block that contains the maximum."""
    vocabulary_size = logits.shape[-1]
    if not logits.is_cpu or vocabulary_size < _BLOCK_SIZE:
        return logits.argmax(-1)
    aligned_size = vocabulary_size // _BLOCK_SIZE * _BLOCK_SIZE
    maxima = logits[..., :aligned_size].unflatten(-1, (-1, _BLOCK_SIZE)).amax(-1)
    if aligned_size < vocabulary_size:
        maxima = torch.cat([maxima, logits[..., aligned_size:].amax(-1, keepdim=True)], -1)
    candidates = (maxima.argmax(-1, keepdim=True) * _BLOCK_SIZE + torch.arange(_BLOCK_SIZE)).clamp_(
        max=vocabulary_size - 1
    )
    return candidates.gather(-1, logits.gather(-1, candidates).argmax(-1, keepdim=True))[..., 0]
