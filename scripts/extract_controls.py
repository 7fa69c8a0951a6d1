"""Extract the activations of the pairs that the controls edit."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.data.controls import build_controls
from concept_directions.data.store import load_pairs

with run_job(globals()) as (job, settings):
    pairs, directory = load_pairs(job.input.pairs), Path(job.output[0])
    directory.mkdir(parents=True, exist_ok=True)
    if len(variants := build_controls(pairs).variants):  # often there are none, and torch is slow to import
        from concept_directions.activations.extraction import extract_pairs
        from concept_directions.activations.variants import build_control_pairs
        from concept_directions.workflow.model_inputs import load_study_model

        model = load_study_model(job.input, settings)
        extract_pairs(model, build_control_pairs(model, pairs, variants), directory)
