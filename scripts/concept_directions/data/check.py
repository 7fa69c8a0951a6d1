"""The data check: properties of the pairs that could bias the results. It needs no model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import sqrt

import numpy as np
import pandas as pd

from concept_directions.data.links import TEXT_COLUMNS, compute_link_ids, find_overlap, get_training_splits
from concept_directions.data.splits import SPLIT_FRACTIONS
from concept_directions.data.surface import SurfaceProfile

MIN_RECOMMENDED_PAIR_COUNT = 50
MIN_RECOMMENDED_SPLIT_SIZE = 10
MAX_CUE_ACCURACY = 0.6
FRACTION_TOLERANCE = 0.1
PAIR_KEY_COLUMNS = ["prompt", "positive", "negative"]
Finding = dict[str, str]


@dataclass
class Preparation:
    """Counts and findings from reading and splitting, which cannot be recomputed from the pairs."""

    duplicates_dropped: int = 0
    unpaired_rows: int = 0
    contradicting_rows: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def build_info(message: str) -> Finding:
    return {"level": "ok", "message": message}


def build_warning(message: str) -> Finding:
    return {"level": "warning", "message": message}


def check_pairs(pairs: pd.DataFrame, preparation: Preparation) -> dict:
    """JSON-serializable counts, with a message for each check under `findings`."""
    counts = {str(name): int(count) for name, count in pairs["split"].value_counts(sort=False).items()}
    is_identical = pairs["positive"] == pairs["negative"]
    identical = pairs["origin"][is_identical].tolist()
    duplicates = pairs["origin"][pairs.duplicated(["split", *PAIR_KEY_COLUMNS])].tolist()
    flipped = pd.MultiIndex.from_frame(pairs[["prompt", "negative", "positive"]])
    has_reverse = pd.MultiIndex.from_frame(pairs[PAIR_KEY_COLUMNS]).isin(flipped) & ~is_identical
    contradictions = preparation.contradicting_rows or pairs["origin"][has_reverse].tolist()
    overlap = _count_overlap(pairs, list(counts))
    length_signs = np.sign(pairs["positive"].str.len() - pairs["negative"].str.len())
    longer_accuracy = float(length_signs.mean() + 1) / 2  # a tie counts half

    defects = {
        "a pair repeats an earlier one of its split, and is kept because the split stays as given": duplicates,
        "both sides are the same text, which no direction can separate": identical,
        "the data also says the opposite about the same texts": contradictions,
    }
    findings = [_check_size(counts), *preparation.findings]
    if count := preparation.duplicates_dropped:
        findings.append(build_warning(f"Dropped {_format_count(count, 'duplicate')}."))
    if count := preparation.unpaired_rows:
        findings.append(build_warning(f"Left out {_format_count(count, 'row')} with no partner."))
    findings += [
        build_warning(f"{origins[0]}: {defect} ({_format_count(len(origins), 'case')} in all).")
        for defect, origins in defects.items()
        if origins
    ]
    if not preparation.duplicates_dropped and not any(defects.values()):
        findings.append(build_info("No duplicates, identical sides or contradictions."))
    findings += _check_overlap(overlap, counts)
    findings += [_check_length(longer_accuracy, len(pairs)), _check_surface_form(pairs)]
    return {
        "pairs": counts,
        "duplicates": preparation.duplicates_dropped + len(duplicates),
        "duplicates_dropped": preparation.duplicates_dropped,
        "identical_sides": len(identical),
        "contradictions": len(contradictions),
        "overlap": overlap,
        "unpaired_rows": preparation.unpaired_rows,
        "length_accuracy": max(longer_accuracy, 1 - longer_accuracy),
        "findings": findings,
    }


def check_balance(splits: np.ndarray, fractions: Mapping[str, float]) -> list[Finding]:
    actual = {name: float(np.mean(splits == name)) for name in fractions}
    if all(abs(actual[name] - fraction) <= FRACTION_TOLERANCE for name, fraction in fractions.items()):
        return []
    summary = ", ".join(f"{name} {actual[name]:.0%} for {fractions[name]:.0%}" for name in fractions)
    return [build_warning(f"Linked pairs must stay together, so the splits are uneven: {summary}.")]


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _check_size(counts: Mapping[str, int]) -> Finding:
    total = sum(counts.values())
    sizes = f"{total:,} pairs: {', '.join(f'{count:,} {name}' for name, count in counts.items())}."
    if total < MIN_RECOMMENDED_PAIR_COUNT or min(counts.values()) < MIN_RECOMMENDED_SPLIT_SIZE:
        return build_warning(f"{sizes} With so few, the intervals will be wide and the choices noisy.")
    return build_info(sizes)


def _count_overlap(pairs: pd.DataFrame, splits: list[str]) -> dict[str, dict[str, int]]:
    """For each later split, how many pairs share a text (or prompt), or a group, with training pairs."""
    link_ids = compute_link_ids(pairs)
    masks = {
        kind: find_overlap(link_ids[columns], pairs["split"])
        for kind, columns in (("text", TEXT_COLUMNS), ("group", ["group"]))
    }
    return {
        name: {kind: int(mask[pairs["split"] == name].sum()) for kind, mask in masks.items()}
        for name in splits[1:]
    }


def _check_overlap(overlap: Mapping[str, Mapping[str, int]], counts: Mapping[str, int]) -> Iterator[Finding]:
    for name, shared_counts in overlap.items():
        kind = "text" if shared_counts["text"] else "group"
        if shared_counts[kind]:
            fraction = shared_counts[kind] / counts[name]
            summary = (
                f"{shared_counts[kind]:,} of {counts[name]:,} {name} pairs ({fraction:.0%}) share "
                f"a {'text or prompt' if kind == 'text' else kind} with {' or '.join(get_training_splits(name))}"
            )
            if name in SPLIT_FRACTIONS:
                yield build_warning(
                    f"{summary}, which can inflate its scores in the tables. The verdict leaves these pairs out."
                )
            elif kind == "text":
                yield build_warning(f"{summary}, which can inflate its scores.")
            else:  # a shift split often rephrases the same groups on purpose
                yield build_info(f"{summary}, but no text.")
    if not any(count for shared_counts in overlap.values() for count in shared_counts.values()):
        yield build_info("No held-out pair shares a text, prompt or group with the training pairs.")


def _check_surface_form(pairs: pd.DataFrame) -> Finding:
    cues = SurfaceProfile.fit(pairs).cues
    feature = max(cues, key=cues.__getitem__, default="")
    if cues.get(feature, 0.5) > MAX_CUE_ACCURACY:
        return build_warning(
            f"Picking by {feature} gets {cues[feature]:.0%} of pairs right, so a usable direction must also "
            "hold with case, punctuation and spacing made equal on both sides."
        )
    return build_info("Case, punctuation and spacing do not give the label away.")


def _check_length(longer_accuracy: float, count: int) -> Finding:
    accuracy = max(longer_accuracy, 1 - longer_accuracy)
    choice = "longer" if longer_accuracy >= 0.5 else "shorter"
    summary = f"Picking the {choice} text gets {accuracy:.0%} of pairs right"
    # Chance alone stays within two standard errors, 1 / sqrt(n), of a half.
    if accuracy > max(MAX_CUE_ACCURACY, 0.5 + 1 / sqrt(count)):
        return build_warning(f"{summary}, so a usable direction must also pass the length control.")
    return build_info(f"{summary}; chance is 50%.")
