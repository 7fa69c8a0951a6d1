"""Score the trials by a judge, or by the model's preference between the two answers of a pair."""

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.directions.store import load_directions
from concept_directions.evaluation.steering.scoring import create_answer_scorer, create_judge
from concept_directions.evaluation.steering.store import load_steering, save_steering
from concept_directions.models.hub import ModelFiles
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    if len(trials := load_steering(job.input.trials)):
        files, prompts = (
            ModelFiles.load(job.input.judge) if job.input.judge else None,
            load_steering(job.input.prompts),
        )
        score_trials = create_judge(
            files, load_pairs(job.input.pairs), prompts, settings
        ) or create_answer_scorer(
            load_study_model(job.input, settings), prompts, load_directions(job.input.directions), settings
        )
        trials = score_trials(trials)
    save_steering(trials, job.output[0])
