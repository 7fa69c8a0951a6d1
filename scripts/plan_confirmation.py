"""List the conditions that run on the test prompts or at further strengths."""

from dataclasses import asdict

from concept_directions.workflow.job import run_job

from concept_directions.evaluation.steering.confirmation import plan_confirmation
from concept_directions.evaluation.steering.store import load_steering
from concept_directions.storage.json_files import save_json
from concept_directions.storage.results import load_results

with run_job(globals()) as (job, settings):
    trials, prompts = list(map(load_steering, job.input.trials)), load_steering(job.input.prompts)
    conditions = plan_confirmation(trials, prompts, load_results(job.input).tables["controls"], settings)
    save_json(list(map(asdict, conditions)), job.output[0])
