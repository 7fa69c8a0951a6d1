"""Remove each direction inside the running model."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.removal.ablation import evaluate_ablation
from concept_directions.storage.results import load_results, save_results
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model, study = load_study_model(job.input, settings), load_fitted_study(job.input)
    save_results(
        evaluate_ablation(model, study, load_results(job.input).tables, settings),
        Path(job.output[0]).parents[1],
    )
