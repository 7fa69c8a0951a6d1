"""Fit the erasers for concept scrubbing, and test them inside the running model."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.directions.scrubbing import fit_scrubbing
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.removal.scrubbing import evaluate_scrubbing
from concept_directions.evaluation.steering.scoring import create_judge
from concept_directions.evaluation.steering.store import load_steering
from concept_directions.models.hub import ModelFiles
from concept_directions.storage.results import save_results
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model, study = load_study_model(job.input, settings), load_fitted_study(job.input)
    erasers = fit_scrubbing(model, study.pairs, job.input.open_questions, settings)
    files = ModelFiles.load(job.input.judge) if job.input.judge else None
    judge = create_judge(files, study.pairs, load_steering(job.input.prompts), settings)
    save_results(
        evaluate_scrubbing(model, study, erasers, judge, job.input.questions, settings),
        Path(job.output[0]).parents[1],
    )
    erasers["Scrubbing"].save(job.output.erasers)
