"""The verdicts in words, for the report, the index, notebooks and the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isinf, isnan
from typing import Any

type Answer = Mapping[str, Any]  # a row of `recommendations`, without its empty cells

_TARGET_BY_USE = {"reading": "classification", "steering": "steering", "erasing": "scrubbing"}
_JUDGES = {
    "trained_judge": "A classifier that was trained on your pairs",
    "answers": "The model’s probability of the positive answer",
    "likelihood": "The likelihood of held-out texts",
}


@dataclass(frozen=True)
class Card:
    use: str
    status: str  # usable, unusable or untested
    verdict: str
    facts: dict[str, str]  # by the question that they answer. Backticks enclose code


def build_cards(summary: Mapping[str, Any]) -> list[Card]:
    """From the contents of summary.json, which may be that of an earlier release."""
    answers = {
        answer["use"]: {key: value for key, value in answer.items() if value is not None}
        for answer in summary["answers"]
    }
    return [
        _build_card(answers[use], summary)
        if use in answers
        else Card(
            use, "untested", "Not tested yet", {"Next step": f"Run the target `{target}` or `directions`."}
        )
        for use, target in _TARGET_BY_USE.items()
    ]


def format_cards(title: str, cards: Sequence[Card]) -> str:
    """Plain text. Control characters in the user's names must not reach a terminal."""
    lines = [title]
    for card in cards:
        detail = card.facts.get("Why not") or card.facts.get("Next step") or card.facts["Result"]
        lines += [f"  {card.use.capitalize() + ':':10}{card.verdict}", f"  {'':10}{detail}"]
        if card.status == "usable" and "Alternative" in card.facts:
            lines.append(f"  {'':10}{card.facts['Alternative']}")
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)


def format_number(value: float | None, spec: str = ".2f") -> str:
    if value is None or isnan(value):
        return "–"
    # The "#g" format keeps trailing zeros for uniform precision, but can leave a trailing point.
    text = "∞" if isinf(value) else "0" if value == 0 and "g" in spec else format(value, spec).rstrip(".")
    return text.replace("-", "−")


def _build_card(answer: Answer, summary: Mapping[str, Any]) -> Card:
    if "scrubbed_auroc" in answer:
        choice, facts = "scrub the running model", _describe_scrubbing(answer)
    else:
        choice = f"{answer['method']} in layer {answer['layer']:.0f}"
        if "strength" in answer:
            choice += f", strength {answer['strength']:.3g}"
        if "effect" in answer:
            facts = _describe_steering(answer, summary)
        elif "auroc" in answer:
            facts = _describe_reading(answer)
        elif answer["use"] == "erasing":
            choice, facts = f"{choice}, on stored activations", _describe_stored_eraser(answer)
        else:
            metric = answer["metric"].replace("_", " ")
            facts = {"Result": f"Its {metric} on test is {_format_estimate(answer, 'score', 'ci')}."}
    if not answer["usable"]:  # the candidate is not named, so that it cannot pass as a recommendation
        facts.pop("Weak points", None)
        return Card(answer["use"], "unusable", "No", {"Why not": answer["reason"]} | facts)
    verdict = "Yes, but not everywhere" if answer.get("failure_count") else "Yes"
    return Card(answer["use"], "usable", f"{verdict}: {choice}", facts)


def _describe_reading(answer: Answer) -> dict[str, str]:
    return {
        "Result": f"It orders {answer['score']:.0%} of pairs correctly. On single texts its AUROC is "
        f"{_format_estimate(answer, 'auroc')}.",
        "Alternative": f"Counting words has an AUROC of {answer['words_auroc']:.2f}. A random direction orders "
        f"{answer['random']:.0%} correctly.",
        "Tested on": f"{answer['pairs']:,.0f} held-out pairs.",
        "Judged by": "Your labels.",
        "Weak points": answer.get("limits", answer["reason"]),
    }


def _describe_steering(answer: Answer, summary: Mapping[str, Any]) -> dict[str, str]:
    judge = _JUDGES.get(answer["scorer"]) or f"`{summary.get('judge')}`"
    random = f"{format_number(answer['random_effect'], 'z.2f')} for a random vector"
    prompt = (
        "your instructions" if summary["settings"].get("instructions") else "a prompt with three examples"
    )
    weak_points = f"It moves {answer['wrong_way_rate']:.0%} of prompts the wrong way."
    weak_points += f" Perplexity is {format_number(answer.get('perplexity_ratio'))} times the unsteered."
    if (change := summary.get("capability_change")) is not None:
        weak_points += f" Accuracy on unrelated questions changes by {_format_points(change)}."
    return {
        "Result": f"Its effect on the score is {_format_estimate(answer, 'effect')}, and it flips the outcome on a net "
        f"{format_number(answer['flip_rate'], 'z.0%')} of prompts.",
        "Alternative": f"The effect is {_format_estimate(answer, 'instruction_effect')} for {prompt}, and {random}."
        if "instruction_effect" in answer
        else f"The effect is {random}. Set `instructions` to compare with a prompt.",
        "Tested on": f"{answer['prompts']:,.0f} held-out prompts.",
        "Judged by": f"{judge}, which orders {answer['judge_accuracy']:.0%} of test pairs correctly.",
        "Weak points": weak_points,
    }


def _describe_scrubbing(answer: Answer) -> dict[str, str]:
    facts = {
        "Result": f"In the worst layer, the AUROC goes from {answer['unerased_auroc']:.2f} to "
        f"{_format_estimate(answer, 'scrubbed_auroc')}.",
        "Alternative": f"Random erasers leave {answer['random_auroc']:.2f}.",
        "Tested on": f"{answer['pairs']:,.0f} held-out pairs.",
        "Judged by": "A linear classifier that is trained anew on the scrubbed model.",
        "Weak points": f"{answer.get('limits', answer['reason'])} Accuracy on unrelated questions changes by "
        f"{_format_points(answer['capability_change'])}.",
    }
    if answer.get("stored_usable") and not answer["usable"]:
        facts["Instead"] = (
            f"On stored activations, {answer['method']} in layer {answer['layer']:.0f} lowers a new classifier’s "
            f"accuracy from {answer['baseline']:.2f} to {answer['score']:.2f}."
        )
    return facts


def _describe_stored_eraser(answer: Answer) -> dict[str, str]:
    return {
        "Result": f"Accuracy goes from {answer['baseline']:.2f} to {_format_estimate(answer, 'score', 'ci')}.",
        "Alternative": f"A random eraser leaves {answer['random']:.2f}.",
        **({"Tested on": f"{answer['pairs']:,.0f} held-out pairs."} if "pairs" in answer else {}),
        "Judged by": "A linear classifier that is trained anew on the erased activations.",
        "Weak points": "In the running model, later layers can rebuild the concept. The target `scrubbing` tests that.",
    }


def _format_points(change: float) -> str:
    points = round(100 * change)
    return f"{format_number(points, '+d' if points else 'd')} point{'' if abs(points) == 1 else 's'}"


def _format_estimate(answer: Answer, name: str, interval: str | None = None) -> str:
    columns = name, f"{interval or name}_low", f"{interval or name}_high"
    return "{} ({} to {})".format(*(format_number(answer.get(column), "z.2f") for column in columns))
