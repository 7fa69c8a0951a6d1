"""Run sequence classifiers and embedding models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from concept_directions.models.batches import compute_token_budget, copy_to_device, run_in_batches
from concept_directions.models.labels import find_label_index
from concept_directions.models.optimized.text_models import optimize_text_model
from concept_directions.models.replica import replicate_model, run_inference
from concept_directions.models.sequences import deduplicate_items, get_lengths, pad_sequences
from concept_directions.progress import show_progress


@dataclass(frozen=True)
class TextModel:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    def compute_log_odds(
        self, texts: Sequence[str], label: str, hypotheses: Sequence[str] | None = None
    ) -> np.ndarray:
        """Of `label` against all other classes. Log-odds distinguish probabilities that would round to 1."""
        index = find_label_index(self.model.config.id2label, label, self.model.name_or_path)
        logits = torch.from_numpy(
            self._compute_outputs(texts, hypotheses, lambda output, _mask: output.logits, "Judging")
        )
        if logits.shape[1] == 1 or self.model.config.problem_type == "multi_label_classification":
            return logits[:, index].numpy()
        return (logits[:, index] - logits[:, torch.arange(logits.shape[1]) != index].logsumexp(1)).numpy()

    def compute_embeddings(self, texts: Sequence[str]) -> np.ndarray:
        """The mean of the last hidden states, normalized to unit length."""
        sums = self._compute_outputs(texts, None, _sum_hidden_states, "Embedding")
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _tokenize_inputs(self, inputs: Sequence[tuple[str, ...]]) -> Any:
        self.tokenizer.truncation_side = "left"  # the generated part of a text is at its end
        encoded = self.tokenizer(
            *map(list, zip(*inputs, strict=True)),
            truncation=True,
            max_length=min(self.tokenizer.model_max_length, _get_max_token_count(self.model)),
            return_attention_mask=True,
        )
        placeholder = {"input_ids": self.tokenizer.eos_token_id or 0, "attention_mask": 1}
        for row, tokens in enumerate(encoded["input_ids"]):
            if not tokens:  # an empty text, with a tokenizer that adds no special tokens
                for name, column in encoded.items():
                    column[row] = [placeholder.get(name, 0)]
        return encoded

    @run_inference()
    def _compute_outputs(
        self,
        texts: Sequence[str],
        text_pairs: Sequence[str] | None,
        reduce_output: Callable[[Any, Tensor], Tensor],
        progress_label: str,
    ) -> np.ndarray:
        """Each distinct input runs once, in batches sorted by length."""
        inputs, inverse = deduplicate_items(zip(texts, text_pairs, strict=True) if text_pairs else zip(texts))
        encoded, replica = self._tokenize_inputs(inputs), replicate_model(self.model)
        pad_token_id, lengths = (
            _ensure_pad_token(replica, encoded["input_ids"]),
            get_lengths(encoded["input_ids"]),
        )
        order = np.argsort(-lengths, kind="stable")
        # XLNet's head reads the last position, whether or not it is padding.
        can_pad = getattr(self.model.config, "summary_type", None) != "last"
        outputs: list[np.ndarray] = []

        def run_model(model: PreTrainedModel, rows: np.ndarray) -> Tensor:
            batch = {}
            for name, column in encoded.items():
                values, mask = pad_sequences([column[index] for index in rows])
                if name == "input_ids":
                    values[~mask] = pad_token_id
                batch[name] = copy_to_device(model, values)
            return reduce_output(model(**batch), batch["attention_mask"]).float()

        def run_slice(rows: slice) -> None:
            outputs.append(run_model(optimized, order[rows]).cpu().numpy())
            bar.update(len(outputs[-1]))

        def find_end(start: int, budget: int) -> int:
            length = lengths[order[start]]
            return min(start + budget // length, len(order) if can_pad else np.sum(lengths >= length))

        optimized = optimize_text_model(replica, partial(run_model, rows=order[-1:]))
        with show_progress(progress_label, total=len(order)) as bar:
            run_in_batches(len(order), compute_token_budget(replica), find_end, run_slice)
        return np.concatenate(outputs)[np.argsort(order)][inverse]


def _sum_hidden_states(output: Any, mask: Tensor) -> Tensor:
    return (output.last_hidden_state.float() * mask[..., None]).sum(1)


def _get_max_token_count(model: PreTrainedModel) -> int:
    """RoBERTa-like models number positions from `padding_idx + 1`, so 514 positions hold 512 tokens."""
    position_count = getattr(model.config.get_text_config(), "max_position_embeddings", 0)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)
    offset = 0 if padding_index is None else padding_index + 1
    return (position_count if position_count > 0 else 512) - offset


def _ensure_pad_token(replica: PreTrainedModel, token_ids: Sequence[Sequence[int]]) -> int:
    """A decoder's head reads the last token that is not its config's pad token, whatever the tokenizer's is."""
    config = replica.config.get_text_config()
    configured_id = getattr(config, "pad_token_id", None)
    if configured_id is None or not 0 <= configured_id < config.vocab_size:
        final_tokens = {tokens[-1] for tokens in token_ids}
        config.pad_token_id = min(set(range(len(final_tokens) + 1)) - final_tokens)
    return config.pad_token_id
