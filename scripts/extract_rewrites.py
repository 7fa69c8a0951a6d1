"""Extract the activations of the rewritten test pairs."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.extraction import extract_pairs
from concept_directions.activations.variants import build_rewritten_pairs
from concept_directions.data.store import load_pairs
from concept_directions.rewrites.store import load_rewrites, save_rewrites
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    model, directory = load_study_model(job.input, settings), Path(job.output[0])
    rewrites, pairs = build_rewritten_pairs(
        model, load_pairs(job.input.pairs), load_rewrites(job.input.rewrites)
    )
    extract_pairs(model, pairs, directory)
    save_rewrites(rewrites, directory / "rewrites.parquet")  # the rows of these activations
