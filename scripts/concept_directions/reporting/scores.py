"""The files of the target `scores`."""

from pathlib import Path
from typing import Any

from concept_directions.conversations import format_prompt
from concept_directions.reporting.cards import format_number
from concept_directions.reporting.examples import assign_colour_levels
from concept_directions.reporting.pages import render_page
from concept_directions.storage.results import Results
from concept_directions.storage.tables import save_table, save_texts


def write_scores(directory: Path, results: Results, verdict: dict[str, Any], names: dict[str, str]) -> None:
    """`names` has the keys texts, dataset and model. Also prints the summary."""
    scores, tokens, [summary] = (
        results.texts["scores"],
        results.texts["tokens"],
        results.tables["summary"].to_dict("records"),
    )
    save_table(scores[["row", "score", "label"]], directory / "scores.csv")
    save_texts(scores[["row", "score", "label", "prompt", "text"]], directory / "scores.jsonl")
    save_table(results.tables["summary"], directory / "summary.csv")
    tokens = assign_colour_levels(tokens)
    examples = [
        dict(scores.loc[index])
        | {"prompt": format_prompt(scores.loc[index, "prompt"]), "tokens": group.to_dict("records")}
        for index, group in tokens.groupby("text_index", sort=False)
    ]
    middle = (len(examples) + 1) // 2
    sections = {"Highest scores": examples[:middle], "Lowest scores": examples[middle:][::-1]}
    page = render_page("scores.html", names=names, verdict=verdict, summary=summary, sections=sections)
    (directory / "scores.html").write_bytes(page)
    print(f"\n{summary['positive_share']:.0%} of {summary['texts']:,} texts score as positive.")
    if summary["labelled_texts"]:
        accuracy, auroc = (format_number(summary[name]) for name in ("accuracy", "auroc"))
        print(
            f"On {summary['labelled_texts']:,} labelled texts, the accuracy is {accuracy} and the AUROC {auroc}."
        )
    print(f"Scores: {directory / 'scores.html'}\n")
