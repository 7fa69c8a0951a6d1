"""Turn the shards into one file per layer."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.store import load_parts, save_activations
from concept_directions.activations.texts import DistinctTexts
from concept_directions.data.store import load_pairs

with run_job(globals()) as (job, _):
    texts = DistinctTexts.from_pairs(load_pairs(job.input.pairs))
    save_activations(load_parts(job.input.shards, texts.positive, texts.negative), Path(job.output[0]))
