"""Which direction to use for reading, steering and erasing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from concept_directions.directions.erasers import Erasers
from concept_directions.directions.store import Directions
from concept_directions.evaluation.controls import exclude_overlap_from_removal
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.removal.verdict import decide_scrubbing_verdict, recommend_stored_eraser
from concept_directions.evaluation.selection import select_controlled_readers
from concept_directions.evaluation.steering.verdict import recommend_steering
from concept_directions.storage.results import Results

if TYPE_CHECKING:
    from concept_directions.config import Settings

_NO_CONCEPT = "No direction is usable for reading, so there is no concept to act on."
_UNTESTED = {
    "steering": 'It was not tested. Call `run_study` with target="steering".',
    "erasing": 'Erasing from stored activations was not tested. Call `run_study` with target="removal". The erasers '
    "of scrubbing are in `study.erasers`.",
}
_NO_PROBE = (
    "The control `no_overlap` has too few pairs on probe to train the classifier that tests an eraser. Remove the "
    "texts, prompts and groups that validation shares with train."
)


def recommend_directions(
    study: FittedStudy, tables: Mapping[str, pd.DataFrame], erasers: Erasers | None, settings: "Settings"
) -> tuple[Results, Directions, Erasers | None]:
    """The table `recommendations`, the usable directions, and `erasers` with their verdict."""
    if "removal" in tables:
        tables = {**tables, "removal": exclude_overlap_from_removal(study, tables["removal"], settings.seed)}
    table = build_recommendations(tables, settings)
    erasing = table.iloc[-1]
    return (
        Results({"recommendations": table}),
        select_recommended_directions(study.directions, table),
        erasers and replace(erasers, usable=bool(erasing["usable"]), reason=erasing["reason"]),
    )


def build_recommendations(tables: Mapping[str, pd.DataFrame], settings: "Settings") -> pd.DataFrame:
    """One row per tested use. `random` is Random's test figure in the same layer, and `baseline` that of doing nothing.

    The row for erasing describes the eraser for stored activations, whose verdict is `stored_usable` and
    `stored_reason`. If the running model was scrubbed, its `usable` and `reason` are the verdict on that.
    """
    [reading], readers = (
        tables["reading_verdict"].to_dict("records"),
        select_controlled_readers(tables["controls"]),
    )
    # A vector can move a judge without having anything to do with the labels.
    veto = {} if reading["usable"] else {"usable": False, "reason": f"{_NO_CONCEPT} {reading['reason']}"}
    independent_counts = tables["controls"].query("split == 'probe' and control == 'no_overlap'")["pairs"]
    erasing_veto = veto or ({} if independent_counts.all() else {"usable": False, "reason": _NO_PROBE})
    rows, erasing = [reading], {}
    if "steering" in tables:
        trials = pd.concat(
            [tables[name] for name in ("steering", "dose_response") if len(tables[name])], ignore_index=True
        )
        ratio = settings.steering.max_perplexity_ratio
        rows.append(recommend_steering(trials, tables["steering_baselines"], readers, ratio) | veto)
    if "removal" in tables:
        erasing = (
            recommend_stored_eraser(tables["removal"], readers)
            | {"pairs": reading.get("pairs")}
            | erasing_veto
        )
        erasing |= {"stored_usable": erasing["usable"], "stored_reason": erasing["reason"]}
    if "scrubbing_layers" in tables:
        arguments = tables["scrubbing_layers"], tables["scrubbing_effects"], settings.removal.max_kl
        erasing |= {"use": "erasing"} | decide_scrubbing_verdict(*arguments) | erasing_veto
    return pd.DataFrame(rows + [erasing] * bool(erasing))


def select_recommended_directions(directions: Directions, recommendations: pd.DataFrame) -> Directions:
    entries, verdicts = [], dict(_UNTESTED)
    for row in recommendations.to_dict("records"):
        prefix = "stored_" if row["use"] == "erasing" else ""
        verdicts[row["use"]] = row.get(f"{prefix}reason", verdicts.get(row["use"]))
        if row.get(f"{prefix}usable"):
            direction = replace(directions[row["method"]][row["layer"]], use=row["use"])
            entries.append(
                replace(direction, strength=row["strength"]) if row["use"] == "steering" else direction
            )
    return replace(directions, entries=entries, notes=directions.notes | {"verdicts": verdicts})
