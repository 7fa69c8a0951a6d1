"""Erase each direction, and measure what a fresh classifier still finds."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.removal.accuracy import evaluate_removal
from concept_directions.storage.results import save_results

with run_job(globals()) as (job, settings):
    save_results(
        evaluate_removal(load_fitted_study(job.input, job.threads), settings), Path(job.output[0]).parents[1]
    )
