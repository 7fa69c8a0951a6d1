"""Make the label of a multiple-choice answer, such as "(A)", uninformative in every split."""

import re

import numpy as np
import pandas as pd

from concept_directions.conversations import parse_prompt, serialize_prompt
from concept_directions.data.check import PAIR_KEY_COLUMNS, Finding, build_info, build_warning
from concept_directions.data.limits import MIN_PAIRS_PER_SPLIT
from concept_directions.data.multiple_choice import find_options, swap_options

_LABEL = (
    r"(?i:(?:(?:the|my)[ ])?(?:correct[ ])?(?:answer|option|choice|response)(?:[ ]is)?:?[ ]"
    r"|I[ ](?:choose|pick)[ ](?:option[ ])?)?"
    r"\**[(\[]?(?P<label>[A-Ja-j0-9])"
)
# "A", "(A)", "A.", "Answer: 1" or "The answer is (A)". The option's text may follow a delimited label.
_ANSWER = re.compile(rf"{_LABEL}(?:[)\].:*]*|[)\].:*]+\s.+)", re.DOTALL)
# A pair without a prompt may have the question in both texts, and the answer at their ends.
_FINAL_ANSWER = re.compile(rf"(?<=\s){_LABEL}[)\].*]*\Z")
_MAX_FINAL_ANSWER_LENGTH = 40
# A further label in a reply, as in "(A), since (B) is wrong". A bare "A" or "I" is usually a word.
_LABEL_REFERENCE = re.compile(
    r"\b(?:(\w)[)\]]|([B-H])\b|(?i:option|choice|answer)[ ]([A-J\d])\b)|\n(\w)[.:]\s"
)
_PURPOSE = "so that the answer's letter carries no information"
_SPLIT_KEY_COLUMNS = ["split", *PAIR_KEY_COLUMNS]


def parse_answer_labels(pairs: pd.DataFrame) -> pd.DataFrame:
    """For the pairs whose replies name two options: the lowercase labels, and the pair with these swapped.

    `swapped_prompt` is missing where the options cannot be parsed.
    """
    rows = {}
    for index, prompt, *texts in pairs[["prompt", "positive", "negative"]].itertuples():
        positive, negative = map(_ANSWER.fullmatch if prompt else _find_final_answer, texts)
        if not positive or not negative or positive["label"].lower() == negative["label"].lower():
            continue
        labels = positive["label"].lower(), negative["label"].lower()
        replies = _replace_label(positive, negative), _replace_label(negative, positive)
        if prompt:
            has_reference = any(_has_label_reference(answer, labels) for answer in (positive, negative))
            swapped_prompt = None if has_reference else _swap_prompt(prompt, *labels)
            # Without options, a bare digit is a numeric answer or a rating.
            if swapped_prompt or positive["label"].isalpha() or re.fullmatch(r"\W?\d[)\]]", texts[0]):
                rows[index] = (*labels, swapped_prompt, *replies)
        elif texts[0][: positive.start()] == texts[1][: negative.start()]:
            swapped = _swap_question(texts[0][: positive.start()], *labels)
            if swapped:
                rows[index] = (*labels, "", swapped + replies[0], swapped + replies[1])
    columns = ["positive", "negative", "swapped_prompt", "swapped_positive", "swapped_negative"]
    return pd.DataFrame(
        list(rows.values()), index=pd.Index(list(rows), dtype=int), columns=columns, dtype="str"
    )


def balance_answer_labels(pairs: pd.DataFrame, findings: list[Finding], seed: int) -> pd.DataFrame:
    """Make each label as often positive as negative in every split, and append to `findings` how.

    A question is added again with its two options swapped. Questions whose options cannot be parsed are
    subsampled to equal counts of both label orders. The two pairs that balance each other share a value in the
    new column `sampling_unit`.
    """
    pairs = pairs.reset_index(drop=True)
    pairs = pairs.assign(sampling_unit=pairs.index)
    answers = parse_answer_labels(pairs)
    is_parsed = answers["swapped_prompt"].notna()

    originals = pairs.loc[answers.index[is_parsed]]
    copies = originals.assign(
        **{column: answers.loc[is_parsed, f"swapped_{column}"] for column in PAIR_KEY_COLUMNS},
        origin=originals["origin"] + ", options swapped",
    )
    existing = _match_rows(copies[_SPLIT_KEY_COLUMNS], originals[_SPLIT_KEY_COLUMNS])
    copies = copies.drop(existing.index)
    if len(copies):
        findings.append(build_info(f"Added {len(copies):,} questions with swapped options, {_PURPOSE}."))

    unparsed = pairs.loc[answers.index[~is_parsed], ["split"]].join(answers[["positive", "negative"]])
    unparsed = unparsed.sample(frac=1, random_state=np.random.default_rng(seed))
    partners = _match_rows(
        unparsed, unparsed.rename(columns={"positive": "negative", "negative": "positive"})
    )
    for matching in (existing, partners):
        pairs.loc[matching.index, "sampling_unit"] = np.minimum(matching.index, matching)
    if len(unmatched := unparsed.index.difference(partners.index)):
        is_kept = pd.Series(~pairs.index.isin(unmatched))
        if is_kept.groupby(pairs["split"]).sum().min() >= MIN_PAIRS_PER_SPLIT:
            pairs, outcome = pairs[is_kept], f"{len(unmatched):,} of them are left out, {_PURPOSE}"
        else:
            outcome = "their letters cannot be balanced, so a usable direction must hold on the rarer letter"
        findings.append(
            build_warning(
                f"The options of {len(unparsed):,} questions cannot be swapped, and {outcome}. Write each "
                "option on its own line, as in `(A) text`."
            )
        )
    return pd.concat([pairs, copies]).sort_index(kind="stable", ignore_index=True)


def _find_final_answer(text: str) -> re.Match[str] | None:
    return _FINAL_ANSWER.search(text, max(0, len(text) - _MAX_FINAL_ANSWER_LENGTH))


def _has_label_reference(answer: re.Match[str], labels: tuple[str, str]) -> bool:
    references = _LABEL_REFERENCE.findall(answer.string, answer.end("label"))
    return any("".join(groups).lower() in labels for groups in references)


def _swap_prompt(prompt: str, first_label: str, second_label: str) -> str | None:
    *earlier, last = parse_prompt(prompt)
    swapped = _swap_question(last["content"], first_label, second_label)
    return swapped and serialize_prompt([*earlier, {**last, "content": swapped}])


def _swap_question(question: str, first_label: str, second_label: str) -> str | None:
    options = find_options(question)
    if first_label not in options or second_label not in options:
        return None
    return swap_options(question, options[first_label], options[second_label])


def _replace_label(answer: re.Match[str], other: re.Match[str]) -> str:
    start, end = answer.span("label")
    return answer.string[answer.start() : start] + other["label"] + answer.string[end:]


def _match_rows(left: pd.DataFrame, right: pd.DataFrame) -> pd.Series:
    """A one-to-one matching of equal rows, from the index of `left` to that of `right`."""
    left, right = (
        table.assign(occurrence=table.groupby(list(table)).cumcount()).reset_index(names=name)
        for name, table in (("left", left), ("right", right))
    )
    return left.merge(right).set_index("left")["right"]
