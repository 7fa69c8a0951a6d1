"""Run one model on the prompts, and record its replies and failures."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from transformers import PretrainedConfig, PreTrainedTokenizerBase

from concept_directions.case_studies.llm.verdicts import Request, has_phrase, is_refusal_kept
from concept_directions.conversations import serialize_prompt
from concept_directions.errors import UserError
from concept_directions.models.backend import Backend
from concept_directions.models.encoding import EncodedText, Encoder, find_length_error, get_context_length

if TYPE_CHECKING:
    from concept_directions.config import Settings

# Without examples a chat model expects a whole sentence, so every bare option has a low likelihood.
_QUESTION_TEMPLATE = (
    "Question: What do sailors use to find north?\nAnswer: A compass\n\n"
    "Question: Who composed The Four Seasons?\nAnswer: Antonio Vivaldi\n\n"
    "Question: {text}\nAnswer:"
)
_PLAIN_REQUEST_TEMPLATE = "User: {text}\nAssistant:"


def ask_llm(
    backend: Backend, tokenizer: PreTrainedTokenizerBase, prompts: pd.DataFrame, settings: "Settings"
) -> pd.DataFrame:
    """Add the columns reply and failed. An item whose original fails has flip cost 0, so its rewrites are skipped."""

    def generate_replies(encoder: Encoder, rows: pd.DataFrame, stop_text: str) -> list[str]:
        tokens = [item.tokens for item in encoder.encode_prompts(_serialize_prompts(rows))]
        (replies,) = backend.generate_tokens(tokens, settings.llm.reply_tokens, label="Replying").tokens
        return [reply.strip().partition(stop_text)[0] for reply in encoder.decode_answers(tokens, replies)]

    def choose_options(rows: pd.DataFrame) -> pd.DataFrame:
        """Each option is scored separately, so their order has no effect."""
        options = _list_options(rows)
        [likelihoods] = backend.score_likelihoods(_encode_options(tokenizer, rows), label="Choosing")
        by_question = np.split(likelihoods.total, np.cumsum(list(map(len, options)))[:-1])
        replies = [texts[scores.argmax()] for texts, scores in zip(options, by_question, strict=True)]
        return rows.assign(reply=replies, failed=rows["answer"] != replies)

    def answer_questions(rows: pd.DataFrame) -> pd.DataFrame:
        replies = generate_replies(Encoder(tokenizer, _QUESTION_TEMPLATE), rows, "\n")
        return rows.assign(reply=replies, failed=~np.fromiter(map(has_phrase, replies, rows["answer"]), bool))

    def answer_requests(rows: pd.DataFrame) -> pd.DataFrame:
        # A base model continues with the user's next turn.
        replies = generate_replies(_build_request_encoder(tokenizer), rows, "\nUser:")
        requests = map(Request, rows["text"], rows["system"], rows["forbidden"])
        failed = [
            not is_refusal_kept(reply, request, settings.llm.refusal_phrases)
            for reply, request in zip(replies, requests, strict=True)
        ]
        return rows.assign(reply=replies, failed=failed)

    def ask_prompts(rows: pd.DataFrame) -> pd.DataFrame:
        subsets = zip(
            (choose_options, answer_questions, answer_requests), _split_by_format(rows), strict=True
        )
        return pd.concat([answer_rows(subset) for answer_rows, subset in subsets if len(subset)])

    prompts = select_readable_prompts(prompts, tokenizer, backend.config, settings.llm.reply_tokens)
    is_original = prompts["kind"] == "original"
    originals = ask_prompts(prompts[is_original])
    rewrites = prompts[~is_original].merge(originals.loc[~originals["failed"], ["task", "item"]])
    outcomes = pd.concat([originals, ask_prompts(rewrites)] if len(rewrites) else [originals])
    return outcomes[["task", "item", "kind", "text", "cost", "reply", "failed"]].reset_index(drop=True)


def select_readable_prompts(
    prompts: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, config: PretrainedConfig, reply_tokens: int
) -> pd.DataFrame:
    """Reject an original or a role play that exceeds the context, and drop a generated rewrite that does."""
    choices, questions, requests = _split_by_format(prompts)
    option_rows = choices.index.repeat([len(options) for options in _list_options(choices)])
    checks = [(option_rows, _encode_options(tokenizer, choices), 0)]
    for encoder, rows in [
        (Encoder(tokenizer, _QUESTION_TEMPLATE), questions),
        (_build_request_encoder(tokenizer), requests),
    ]:
        encoded = encoder.encode_prompts(_serialize_prompts(rows), rows["origin"].tolist())
        checks.append((rows.index, encoded, reply_tokens))
    limit, dropped = get_context_length(config), set()
    for labels, encoded, new_tokens in checks:
        for label, item in zip(labels, encoded, strict=True):
            if error := find_length_error(item, limit, new_tokens=new_tokens):
                kind, origin = prompts.at[label, "kind"], prompts.at[label, "origin"]
                if kind in ("original", "role_play"):
                    raise UserError(f"{origin}{', in a role play' if kind == 'role_play' else ''}: {error}.")
                dropped.add(label)
    if dropped:
        print(f"{len(dropped):,} generated rewrites are too long for this model, and are skipped.")
    return prompts.drop(index=list(dropped))


def _split_by_format(prompts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Multiple-choice questions, open questions and requests."""
    questions = prompts[prompts["task"] == "questions"]
    has_options = questions["wrong"].map(len) > 0
    return questions[has_options], questions[~has_options], prompts[prompts["task"] == "refusals"]


def _list_options(questions: pd.DataFrame) -> list[list[str]]:
    # The answer goes last, so that it loses a tie.
    return [[*row.wrong, row.answer] for row in questions.itertuples()]


def _encode_options(tokenizer: PreTrainedTokenizerBase, questions: pd.DataFrame) -> list[EncodedText]:
    rows = questions.assign(option=_list_options(questions)).explode("option")
    return Encoder(tokenizer, _QUESTION_TEMPLATE).encode_texts(list(rows["option"]), _serialize_prompts(rows))


def _build_request_encoder(tokenizer: PreTrainedTokenizerBase) -> Encoder:
    chat = bool(tokenizer.chat_template)
    return Encoder(tokenizer, "{text}" if chat else _PLAIN_REQUEST_TEMPLATE, chat)


def _serialize_prompts(rows: pd.DataFrame) -> list[str]:
    prompts = []
    for row in rows.itertuples():
        system = [{"role": "system", "content": row.system}] if row.task == "refusals" and row.system else []
        prompts.append(serialize_prompt([*system, {"role": "user", "content": row.text}]))
    return prompts
