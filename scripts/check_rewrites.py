"""Check that the model can read the user's own rewrites, without loading its weights."""

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import load_config, load_tokenizer
from concept_directions.rewrites.user_checks import check_user_rewrites

with run_job(globals()) as (job, settings):
    files = ModelFiles.load(job.input.model)
    config = load_config(files)
    check_user_rewrites(load_pairs(job.input.pairs), load_tokenizer(files), config, settings)
