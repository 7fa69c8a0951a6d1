"""Evaluate the controls, choose the direction for reading, and test it on single texts."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.store import load_activations
from concept_directions.data.controls import build_controls
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.reading_verdict import recommend_reading
from concept_directions.storage.json_files import load_json
from concept_directions.storage.results import load_results, save_results

with run_job(globals()) as (job, _):
    study, tables = load_fitted_study(job.input, job.threads), load_results(job.input).tables
    controls = build_controls(study.pairs)
    activations = load_activations(job.input.variants) if len(controls.variants) else None
    save_results(
        recommend_reading(study, tables, controls, activations, load_json(job.input.check)),
        Path(job.output[0]).parents[1],
    )
