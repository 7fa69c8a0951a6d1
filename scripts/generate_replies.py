"""Let the model answer each question under both instructions."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.replies import generate_reply_pairs
from concept_directions.models.factory import load_backend
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware
from concept_directions.workflow.names import write_claim

with run_job(globals()) as (job, settings):
    backend, tokenizer = load_backend(ModelFiles.load(job.input.model), Hardware.from_settings(settings))
    pairs = generate_reply_pairs(backend, tokenizer, Path(job.params.questions[0]), settings)
    write_claim(Path(job.output[0]).parent, job.params.claim)
    pairs.to_json(job.output[0], orient="records", lines=True, force_ascii=False)
