"""The README, the tutorial and the report's code run as written, with tiny models in place of those on the hub."""

import os
import re
import shlex
import subprocess
import sys
from html import unescape

import pytest

import planted_model
import tiny_models
from concept_directions.config import Settings
from workflow_runs import ROOT

MAX_WORD_COUNT = 12_500
STUDY = "results/my_pairs/HuggingFaceTB--SmolLM2-135M-Instruct"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def list_snippets(report):
    return list(map(unescape, re.findall(r'<code class="snippet"[^>]*>(.*?)</code>', report, re.S)))


def add_to_hub_cache(checkout_directory, name, *components):
    repository, revision = checkout_directory / f"models--{name.replace('/', '--')}", "a" * 40
    for component in components:
        component.save_pretrained(repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)


@pytest.fixture(scope="module")
def checkout_directory(tmp_path_factory):
    """Stands in for the checkout. Its `run` skips the installation, and its example file has the planted concept."""
    checkout_directory, settings = tmp_path_factory.mktemp("manual"), Settings()
    tokenizer = planted_model.build_tokenizer()
    tokenizer.chat_template = tiny_models.CHAT
    for name in (*settings.model, settings.rewrites.embedder, settings.rewrites.paraphraser):
        add_to_hub_cache(checkout_directory / "hub", name, planted_model.build_model(), tokenizer)
    entailment = tiny_models.build_classifier(("contradiction", "neutral", "entailment"))
    add_to_hub_cache(
        checkout_directory / "hub", settings.entailment_model, entailment, tiny_models.build_tokenizer()
    )
    (checkout_directory / "resources").mkdir()
    planted_model.build_pairs().to_csv(checkout_directory / "resources/formality.csv", index=False)
    command = f"{shlex.quote(sys.executable)} -m concept_directions.cli"
    # Without a target, the run is only planned: tests/workflow and tests/case_studies run its parts.
    (checkout_directory / "run").write_text(f'#!/bin/sh\nexec {command} "${{@:---dry-run}}" --cores 1\n')
    (checkout_directory / "run").chmod(0o755)
    return checkout_directory


@pytest.fixture(scope="module")
def run_program(checkout_directory):
    def run_in_directory(*command):
        variables = os.environ | {
            "HF_HUB_CACHE": str(checkout_directory / "hub"),
            "PYTHONPATH": str(ROOT / "scripts"),
        }
        done = subprocess.run(
            command,
            cwd=checkout_directory,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-5000:]
        return done.stdout

    return run_in_directory


@pytest.fixture(scope="module")
def tutorial_outputs(run_program):
    """The output of each shell block of the tutorial."""
    return [run_program("sh", "-ec", block) for block in list_blocks("docs/tutorial.md", "sh")]


def test_the_tutorials_commands_end_with_the_verdicts_and_the_path_of_the_report(tutorial_outputs):
    check, study, scores = tutorial_outputs
    assert "200 pairs" in check and "of 2 texts score as positive" in scores
    assert study.endswith(f"Report: {STUDY}/report.html\n")
    assert re.findall(r"^  (\w+): +(Yes|No)", study, re.M)[:2] == [("Reading", "Yes"), ("Steering", "Yes")]


def test_the_tutorials_python_steers_both_ways(tutorial_outputs, run_program):
    output = run_program(sys.executable, "-c", "\n".join(list_blocks("docs/tutorial.md", "python")))
    assert re.search(r"^-1 .*bad\d+.$", output, re.M) and re.search(r"^1 .*good\d+.$", output, re.M)


def test_the_readme_runs(tutorial_outputs, run_program):
    [commands], [code] = (list_blocks("README.md", language) for language in ("sh", "python"))
    terminal = run_program("sh", "-ec", commands)
    assert "Nothing to be done" in terminal and terminal.endswith("report.html\n")
    output = run_program(sys.executable, "-c", code)
    assert "Steering: Yes" in output and re.search(r"generated_text.*good\d+", output)


def test_the_code_of_complete_and_partial_reports_runs_as_pasted(
    tutorial_outputs, run_program, checkout_directory
):
    def run_target(target, *settings):
        run_program("./run", target, "--config", "dataset=my_pairs.csv", *settings)
        return (checkout_directory / STUDY / "report.html").read_text()

    complete = (checkout_directory / STUDY / "report.html").read_text()
    recommended = (checkout_directory / STUDY / "recommended.safetensors").read_bytes()
    assert run_target("removal") == complete  # the earlier tests are still current
    # With any other setting, the report starts anew and then grows.
    setting = "removal={max_kl: 10}"
    reports = [run_target(target, setting) for target in ("removal", "scrubbing", "steering")]
    assert [report.count("Not tested yet") for report in reports] == [1, 1, 0]
    assert all(
        f'alt="Figure: {name}"' in reports[-1] for name in ("Removal test", "Scrubbing", "Dose response")
    )
    assert (checkout_directory / STUDY / "recommended.safetensors").read_bytes() == recommended
    snippets = {snippet for report in (complete, *reports) for snippet in list_snippets(report)}
    functions = {"score_texts", "steer", "read_activations", "apply_erasers"}
    assert functions <= {name for snippet in snippets for name in re.findall(r"(\w+)\(model", snippet)}
    run_program(sys.executable, "-c", f"for snippet in {sorted(snippets)!r}: exec(snippet, {{}})")


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < MAX_WORD_COUNT


@pytest.mark.parametrize(
    "page", [*PAGES, *ROOT.glob("C*.md"), ROOT / "results/README.md"], ids=lambda page: page.name
)
def test_every_relative_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
