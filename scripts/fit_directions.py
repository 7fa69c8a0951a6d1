"""Fit every method in every layer."""

from concept_directions.workflow.job import run_job

from concept_directions.activations.store import load_activations
from concept_directions.data.store import load_pairs
from concept_directions.directions.fitting import fit_methods
from concept_directions.directions.store import ReadSettings
from concept_directions.storage.json_files import load_json
from concept_directions.storage.tensor_files import open_tensors

with run_job(globals()) as (job, settings):
    words, gradients = None, "It was not selected."
    if job.input.words:
        with open_tensors(job.input.words, "words") as (file, _):
            words = file.get_tensor("words")
    if job.input.gradients:
        with open_tensors(job.input.gradients, "gradients") as (file, metadata):
            gradients = metadata["reason"] or file.get_tensor("gradients")
    pairs, activations = load_pairs(job.input.pairs), load_activations(job.input.activations)
    read_settings = ReadSettings.from_plan(load_json(job.input.plan))
    fit_methods(pairs, activations, words, settings, job.threads, gradients, read_settings).save(
        job.output[0]
    )
