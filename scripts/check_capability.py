"""Measure what the recommended steering vector costs on unrelated questions."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.directions.store import load_directions
from concept_directions.evaluation.capability import check_steering_capability
from concept_directions.storage.results import save_results
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model, recommended = load_study_model(job.input, settings), load_directions(job.input.recommended)
    save_results(
        check_steering_capability(model, recommended, job.input.questions), Path(job.output[0]).parents[1]
    )
