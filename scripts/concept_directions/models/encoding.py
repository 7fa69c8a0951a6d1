"""Convert texts to tokens, for reading activations, scoring and generation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from transformers import PretrainedConfig, PreTrainedTokenizerBase

from concept_directions.conversations import BLANKS, Message, parse_prompt
from concept_directions.errors import UserError
from concept_directions.models.chat_templates import (
    ChatRenderer,
    remove_reasoning,
    render_plain_prompt,
)
from concept_directions.models.sequences import count_shared_prefix

Position = Literal["last", "mean"] | int
MAX_TOKEN_COUNT = 32_768

type _Rendered = tuple[str, int, int]  # the model's input, and the text's character range in it


@dataclass(frozen=True)
class EncodedText:
    """`tokens[start:end]` is the text itself; the rest is its template or prompt."""

    tokens: list[int]
    start: int
    end: int

    @property
    def scored_positions(self) -> range:
        """Nothing predicts a sequence's first token, so it is never scored."""
        return range(max(self.start, 1), self.end)

    def get_span(self, position: Position) -> tuple[int, int]:
        """The token range to average. An offset of -1 is the token before the last."""
        if position == "mean":
            # Index 0 holds a massive activation that would dominate the mean.
            return max(self.start, int(self.end > 1)), self.end
        index = len(self.tokens) - 1 + (0 if position == "last" else position)
        return index, index + 1


@dataclass(frozen=True)
class Encoder:
    """Prompts have the form of `serialize_prompt`. `names` identify the rows in error messages."""

    tokenizer: PreTrainedTokenizerBase
    template: str = "{text}"
    chat: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.template, str) or "{text}" not in self.template:
            raise UserError(f"`template` must be a string that contains {{text}}, not {self.template!r}.")
        if self.chat and not self.tokenizer.chat_template:
            raise UserError("`chat_template` is on, but this model has none. Set chat_template=false.")

    def encode_texts(
        self, texts: Sequence[str], prompts: Sequence[str] | None = None, names: Sequence[str] | None = None
    ) -> list[EncodedText]:
        """`template` wraps a text or, where it has a prompt, the last user message; the text is then the reply."""
        rows = list(zip(texts, [""] * len(texts) if prompts is None else prompts, strict=True))
        return self._tokenize(lambda index: self._render_text(*rows[index]), len(rows), names)

    def encode_prompts(self, prompts: Sequence[str], names: Sequence[str] | None = None) -> list[EncodedText]:
        """Tokens for the model to continue, with reasoning turned off."""
        return self._tokenize(lambda index: self._render_prompt(prompts[index]), len(prompts), names)

    def decode_answers(
        self, prompts: Sequence[Sequence[int]], continuations: Sequence[Sequence[int]]
    ) -> list[str]:
        """Each continuation as text, without special tokens or a chat model's reasoning."""
        decode, answers = self.tokenizer.decode, []
        for prompt, tokens in zip(prompts, continuations, strict=True):
            # Reasoning delimiters may be special tokens, so they are found before those are skipped.
            if self.chat and (answer := remove_reasoning(raw := decode(tokens))) != raw:
                answer_tokens = self.tokenizer.encode(answer.lstrip(), add_special_tokens=False)
                answers.append(decode(answer_tokens, skip_special_tokens=True))
            else:
                # Decoded after the prompt, since some tokenizers drop a leading space.
                prefix_length = len(decode(prompt, skip_special_tokens=True))
                answers.append(decode([*prompt, *tokens], skip_special_tokens=True)[prefix_length:])
        return answers

    @cached_property
    def _renderer(self) -> ChatRenderer:
        return ChatRenderer(self.tokenizer)

    def _render_text(self, text: str, prompt: str) -> _Rendered:
        text = text.strip(BLANKS)
        messages: list[Message] = [
            {**item, "content": item["content"].strip(BLANKS)} for item in parse_prompt(prompt)
        ]
        if not any(item["content"] for item in messages):
            # Not str.format: other braces in a template or a text are literal.
            prefix, *suffixes = self.template.split("{text}")
            if self.chat:
                return self._renderer.render_user_text(prefix, text, text.join(suffixes))
            return prefix + text + text.join(suffixes), len(prefix), len(prefix) + len(text)
        messages = self._wrap_last_user_message(messages)
        if self.chat:
            return self._renderer.render_reply(messages, text)
        prefix = render_plain_prompt(messages)
        # The space belongs to the reply: it can be a separate token, as it is before digits.
        rendered = prefix + ("" if prefix[-1].isspace() else " ") + text
        return rendered, len(prefix), len(rendered)

    def _render_prompt(self, prompt: str) -> _Rendered:
        render = self._renderer.render_generation_prompt if self.chat else render_plain_prompt
        rendered = render(
            self._wrap_last_user_message(parse_prompt(prompt) or [{"role": "user", "content": ""}])
        )
        return rendered, 0, len(rendered)

    def _wrap_last_user_message(self, messages: Sequence[Message]) -> list[Message]:
        last_index = max(
            (index for index, item in enumerate(messages) if item["role"] == "user"), default=None
        )
        return [
            {**item, "content": self.template.replace("{text}", item["content"])}
            if index == last_index
            else item
            for index, item in enumerate(messages)
        ]

    def _tokenize(
        self, render: Callable[[int], _Rendered], row_count: int, names: Sequence[str] | None
    ) -> list[EncodedText]:
        rows = []
        for index in range(row_count):
            try:
                rows.append(render(index))
            except UserError as error:
                raise UserError(f"{_get_row_name(names, index)}: {error}") from error
        if not rows:
            return []
        batch = self.tokenizer(
            [rendered for rendered, _, _ in rows],
            add_special_tokens=not self.chat,  # a chat template renders the start token itself
            return_offsets_mapping=self.tokenizer.is_fast,
            return_special_tokens_mask=True,
            return_attention_mask=False,
            verbose=False,
        )
        encoded, unknown_token_id = [], self.tokenizer.unk_token_id
        for index, (rendered, text_start, text_end) in enumerate(rows):
            tokens, is_special = batch["input_ids"][index], batch["special_tokens_mask"][index]
            while not self.chat and tokens and is_special[len(tokens) - 1] and tokens[-1] != unknown_token_id:
                tokens = tokens[:-1]  # an end token that the tokenizer appended is not part of the text
            if self.tokenizer.is_fast:
                overlapping = [
                    token_index
                    for token_index, (left, right) in enumerate(batch["offset_mapping"][index])
                    if right > text_start and left < text_end
                ] or [len(tokens) - 1]
                start, end = overlapping[0], overlapping[-1] + 1
            else:
                start, end = (
                    self._count_prefix_tokens(rendered[:offset], tokens) for offset in (text_start, text_end)
                )
            encoded.append(EncodedText(tokens, min(start, end - 1) if text_start < text_end else end, end))
        return encoded

    def _count_prefix_tokens(self, prefix: str, tokens: list[int]) -> int:
        return count_shared_prefix(self.tokenizer.encode(prefix, add_special_tokens=not self.chat), tokens)


def check_lengths(
    encoded: Sequence[EncodedText],
    config: PretrainedConfig,
    names: Sequence[str] | None = None,
    *,
    position: Position = "last",
    new_tokens: int = 0,
) -> None:
    """Raise `UserError` for the first text for which `find_length_error` returns an error."""
    limit = get_context_length(config)
    for index, item in enumerate(encoded):
        if error := find_length_error(item, limit, position=position, new_tokens=new_tokens):
            raise UserError(f"{_get_row_name(names, index)}: {error}.")


def find_length_error(
    item: EncodedText, limit: int, *, position: Position = "last", new_tokens: int = 0
) -> str | None:
    """Why `item` cannot be read at `position`, or extended by `new_tokens`, within `limit` tokens."""
    token_count = len(item.tokens)
    if token_count + new_tokens > limit:
        generated = f" and {new_tokens:,} more are generated" if new_tokens else ""
        cause = f"{generated}, over this model's limit of {limit:,}"
    elif not token_count or item.get_span(position)[0] < 0:
        cause = f", too few for position {position}"
    elif item.start == item.end:
        return "the text is empty, or the chat template removes all of it"
    else:
        return None
    return f"with its template the text has {token_count:,} tokens{cause}"


def get_context_length(config: PretrainedConfig) -> int:
    text_config = config.get_text_config()
    limits = (getattr(text_config, name, None) or 0 for name in ("max_position_embeddings", "max_seq_len"))
    return min(next((limit for limit in limits if limit > 0), MAX_TOKEN_COUNT), MAX_TOKEN_COUNT)


def _get_row_name(names: Sequence[str] | None, index: int) -> str:
    return f"Text {index}" if names is None else names[index]
