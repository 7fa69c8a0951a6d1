"""Classify the pairs by every direction, also in environments that a fit has not seen."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.evaluation.classification import evaluate_classification
from concept_directions.evaluation.environments import evaluate_environment_transfer
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.storage.results import save_results

with run_job(globals()) as (job, settings):
    study = load_fitted_study(job.input, job.threads)
    results = evaluate_classification(study) | evaluate_environment_transfer(study, settings)
    save_results(results, Path(job.output[0]).parents[1])
