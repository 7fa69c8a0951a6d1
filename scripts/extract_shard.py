"""Extract the activations of one shard of the texts."""

from functools import partial
from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.extraction import extract_shard
from concept_directions.activations.texts import TEXTS_FORMAT, get_shard_rows
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model = load_study_model(job.input, settings)
    rows = get_shard_rows(model.plan["texts"], int(job.wildcards.shard), int(job.wildcards.shards))
    extract_shard(model, partial(TEXTS_FORMAT.load, job.input.texts), rows, Path(job.output[0]))
