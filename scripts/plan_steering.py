"""Choose the steering prompts, and check the steering settings before the long jobs start."""

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.evaluation.steering.planning import plan_steering
from concept_directions.evaluation.steering.store import save_steering
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import load_config, load_tokenizer

with run_job(globals()) as (job, settings):
    files = ModelFiles.load(job.input.model)
    config = load_config(files)
    save_steering(
        plan_steering(load_pairs(job.input.pairs), load_tokenizer(files), config, settings), job.output[0]
    )
