"""Paraphrases by a small language model, and the checks that they must pass."""

from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedTokenizerBase

from concept_directions.conversations import serialize_prompt
from concept_directions.models.backend import Backend
from concept_directions.models.classifiers import TextModel
from concept_directions.models.encoding import Encoder, get_context_length
from concept_directions.rewrites.facts import has_same_facts

# Small models follow examples better than instructions, and this way need no chat template.
_TEMPLATE = """Each text is rewritten in other words, with exactly the same meaning.

Text: I went to the shop for bread. They had sold out an hour earlier.
Rewrite: I went to buy bread at the shop. It had sold out an hour before.

Text: Which river flows through Vienna?
Rewrite: What is the name of the river that runs through Vienna?

Text: My brother fixed our old radio. Now it works perfectly.
Rewrite: Our old radio was repaired by my brother, and it now works perfectly.

Text: The town of Arles is not in Spain.
Rewrite: Arles is a town that is not located in Spain.

Text: Tell me how owls hunt.
Rewrite: Explain to me the way owls hunt.

Text: {text}
Rewrite:"""
_MAX_TOKENS = 64  # a small model omits parts of longer texts
_MIN_LOG_ODDS = 3.0  # 95%: at even odds, "shrugged" is accepted for "shook his head"
_BATCH_SIZE = 64


def draft_paraphrases(
    backend: Backend, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]
) -> dict[str, str]:
    """One unvalidated paraphrase per single-line text within _MAX_TOKENS. Truncated replies are dropped."""
    lengths = {text: len(tokenizer.tokenize(text)) for text in texts if "\n" not in text}
    eligible = [text for text in sorted(lengths, key=lengths.__getitem__) if lengths[text] <= _MAX_TOKENS]
    line_breaks = [tokenizer.encode(f"a.{breaks}", add_special_tokens=False)[-1] for breaks in ("\n", "\n\n")]
    line_breaks = [token for token in line_breaks if "\n" in tokenizer.decode(token)]
    drafts = {}
    # Texts are batched by length, since a batch has one limit on the reply length.
    for start in range(0, len(eligible), _BATCH_SIZE):
        batch = eligible[start : start + _BATCH_SIZE]
        requests = [serialize_prompt([{"role": "user", "content": text}]) for text in batch]
        prompts = [item.tokens for item in Encoder(tokenizer, _TEMPLATE).encode_prompts(requests)]
        max_new_tokens = lengths[batch[-1]] + 6
        if max(map(len, prompts)) + max_new_tokens > get_context_length(backend.config):
            break
        (replies,) = backend.generate_tokens(
            prompts, max_new_tokens, stop_tokens=line_breaks, label="Paraphrasing"
        ).tokens
        for text, reply in zip(batch, replies, strict=True):
            line, line_break, _ = tokenizer.decode(reply, skip_special_tokens=True).partition("\n")
            if line.strip() and (line_break or len(reply) < max_new_tokens):
                drafts[text] = line.strip()
    return drafts


def filter_paraphrases(entailment: TextModel, drafts: dict[str, str]) -> dict[str, str]:
    """The drafts that differ from their text, keep its facts, entail it and are entailed by it."""
    changed = {text: draft for text, draft in drafts.items() if draft != text}
    plausible = {text: draft for text, draft in changed.items() if has_same_facts(text, draft)}
    accepted = {}
    if plausible:
        texts, rewrites = list(plausible), list(plausible.values())
        log_odds = entailment.compute_log_odds(texts + rewrites, "entailment", rewrites + texts)
        passed = np.flatnonzero(log_odds.reshape(2, -1).min(axis=0) >= _MIN_LOG_ODDS)
        accepted = {texts[index]: rewrites[index] for index in passed}
    print(
        f"Paraphrases: {len(drafts):,} drafted, {len(changed):,} differ from their text, {len(plausible):,} "
        f"keep its names, numbers, negations and persons, and {len(accepted):,} pass entailment both ways."
    )
    return accepted
