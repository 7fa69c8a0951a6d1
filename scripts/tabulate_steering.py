"""Turn the trials of selection and confirmation into tables."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.directions.store import load_directions
from concept_directions.evaluation.steering.store import load_steering
from concept_directions.evaluation.steering.tables import tabulate_steering
from concept_directions.storage.results import save_results

with run_job(globals()) as (job, settings):
    selection, confirmation = (
        list(map(load_steering, paths)) for paths in (job.input.trials, job.input.confirmation)
    )
    prompts, directions = load_steering(job.input.prompts), load_directions(job.input.directions)
    save_results(
        tabulate_steering(selection, confirmation, prompts, directions, settings),
        Path(job.output[0]).parents[1],
    )
