"""One study's results, as a page and as a summary for the index."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from concept_directions.evaluation.stability.risks import STANDARD_RISK
from concept_directions.reporting.cards import build_cards
from concept_directions.reporting.catalog import FIGURES_BY_TARGET, list_figures
from concept_directions.reporting.examples import (
    group_by_direction,
    list_reading_examples,
    select_erasure_examples,
    select_steered_examples,
)
from concept_directions.reporting.images import EmbeddedImage
from concept_directions.reporting.index import SUMMARY_VERSION
from concept_directions.reporting.overview import build_overview
from concept_directions.reporting.pages import render_page
from concept_directions.reporting.robustness import describe_stability
from concept_directions.reporting.snippets import StudyFiles, build_snippet
from concept_directions.storage.json_files import save_json
from concept_directions.storage.results import Results

_CONTROL_DESCRIPTIONS = {
    "no_overlap": "Pairs that share no text, prompt or group with training",
    "surface": "Pairs with case, punctuation and spacing made equal on both sides",
    "answer_letter": "Pairs whose positive answer has the rarer letter",
    "length": "Pairs whose lengths are equal or point the wrong way",
    "first_words": "Pairs cut to equally many words from the start",
    "last_words": "Pairs cut to equally many words from the end",
}


@dataclass(frozen=True)
class StudyReport:
    """It shows the tests whose results it is given."""

    files: StudyFiles
    results: Results
    figures: dict[str, EmbeddedImage]
    check: dict[str, Any]
    provenance: dict[str, Any]

    def render_html(self) -> bytes:
        summary, tables = build_summary(self.results, self.check, self.provenance), self.results.tables
        answers = {answer["use"]: answer for answer in summary["answers"]}
        reading, examples = answers["reading"], self._select_examples(answers)
        transfer = group_by_direction(tables["environment_transfer"]).get(
            (reading["method"], reading["layer"]), []
        )
        return render_page(
            "report.html",
            **vars(self),
            study=summary,
            answers=answers,
            cards=build_cards(summary),
            examples=examples,
            snippets={
                use: self._build_snippet(answer, examples)
                for use, answer in answers.items()
                if answer["usable"]
            },
            figure_names=FIGURES_BY_TARGET,
            monitoring=tables["monitoring"].to_dict("records"),
            transfer=[row for row in transfer if row["split"].startswith("test/")],
            controls=_list_controls(reading),
            overview=build_overview(tables, STANDARD_RISK),
            standard_risk=STANDARD_RISK,
            **self._describe_steering(),
            **self._describe_stability(reading),
        )

    def _select_examples(self, answers: dict[str, Any]) -> dict[str, list[Any]]:
        texts = self.results.texts
        examples: dict[str, list[Any]] = {"reading": list_reading_examples(texts["reading"])}
        if "steering" in answers:
            trials = pd.concat([texts["steering"], texts["dose_response"]])
            examples["steering"] = select_steered_examples(trials, answers["steering"])
        return examples | {
            "erasing": select_erasure_examples(texts["scrubbing"]) if "scrubbing" in texts else []
        }

    def _build_snippet(self, answer: dict[str, Any], examples: dict[str, list[Any]]) -> str:
        """With a test pair's positive text. Without prompts, steering continues the opening of the card's example."""
        text, prompt = self.results.texts["reading"].iloc[0][["text", "prompt"]]
        if answer["use"] == "steering" and not prompt:
            text = examples["steering"][0]["opening"]
            prompt = text if isinstance(self.provenance["settings"].get("steering_prompts"), list) else ""
        return build_snippet(answer, self.files, self.provenance, text, prompt)

    def _describe_steering(self) -> dict[str, Any]:
        if "steering" not in (tables := self.results.tables):
            return {}
        baselines = tables["steering_baselines"].query("split == 'test'").set_index("method")
        sweep = tables["dose_response"].query("split == 'test'").sort_values("strength", kind="stable")
        return {
            "sweep": group_by_direction(sweep),
            "unsteered_perplexity": baselines["perplexity"]["Unsteered"],
        }

    def _describe_stability(self, reading: dict[str, Any]) -> dict[str, Any]:
        tables, texts = self.results.tables, self.results.texts
        if "stability" not in tables:
            return {"stability": {}}
        return {
            "stability": describe_stability(tables, reading),
            "leaned_on": group_by_direction(texts["leaned_on_pairs"]),
            "rewritten": "flipping_rewrites" in texts,
            "flips": group_by_direction(texts.get("flipping_rewrites")),
            "coordinates": group_by_direction(tables["feature_stability"]),
            "validation": tables["validation"].to_dict("records"),
        }


def build_summary(results: Results, check: dict[str, Any], provenance: dict[str, Any]) -> dict[str, Any]:
    capability = results.tables.get("steering_capability", pd.DataFrame(columns=["change"]))["change"][1:]
    return {
        "version": SUMMARY_VERSION,
        **{key: provenance[key] for key in ("dataset", "credit", "settings")},
        "model": provenance["models"]["model"],
        "judge": provenance["models"].get("judge", {}).get("name"),
        "capability_change": float(capability.min()) if len(capability) else None,  # under the worse sign
        "files": check["sha256"],
        "warnings": [item["message"] for item in check["findings"] if item["level"] == "warning"],
        "answers": json.loads(results.tables["recommendations"].to_json(orient="records")),
    }


def write_report(
    directory: Path, results: Results, check: dict[str, Any], provenance: dict[str, Any], files: StudyFiles
) -> None:
    """Writes report.html and summary.json into `directory`, which must hold the figures of `results`."""
    figures = {
        name: EmbeddedImage.load(directory / f"figures/{name}.png")
        for name in list_figures(results.tables.keys())
    }
    (directory / "report.html").write_bytes(
        StudyReport(files, results, figures, check, provenance).render_html()
    )
    save_json(build_summary(results, check, provenance), directory / "summary.json")


def _list_controls(reading: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": description, "accuracy": reading[f"control_{name}"]}
        | {field: reading[f"control_{name}_{field}"] for field in ("low", "high", "pairs")}
        for name, description in _CONTROL_DESCRIPTIONS.items()
        if f"control_{name}" in reading
    ]
