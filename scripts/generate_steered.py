"""Generate under each condition in both signs, and measure the fluency."""

from concept_directions.workflow.job import run_job

import pandas as pd

from concept_directions.directions.store import load_directions
from concept_directions.evaluation.steering.store import load_steering, save_steering
from concept_directions.evaluation.steering.trials import generate_baselines, generate_trials
from concept_directions.evaluation.steering.vectors import Condition, list_conditions
from concept_directions.storage.json_files import load_json
from concept_directions.storage.tables import load_table
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model, directions = load_study_model(job.input, settings), load_directions(job.input.directions)
    prompts = load_steering(job.input.prompts)
    if job.input.conditions:
        conditions = [Condition(**condition) for condition in load_json(job.input.conditions)]
    else:
        conditions = list_conditions(
            directions,
            load_table(job.input.controls),
            settings,
            int(job.wildcards.part),
            settings.steering_jobs,
        )
    trials = generate_trials(model, prompts, directions, conditions, settings)
    if job.wildcards.part == "0":
        trials = pd.concat([generate_baselines(model, prompts, settings), trials])
    save_steering(trials, job.output[0])
