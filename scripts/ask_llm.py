"""Run one model on every question and request."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.llm.outcomes import ask_llm
from concept_directions.models.factory import load_backend
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware
from concept_directions.storage.tables import load_texts, save_texts

with run_job(globals()) as (job, settings):
    backend, tokenizer = load_backend(ModelFiles.load(job.input.model), Hardware.from_settings(settings))
    save_texts(ask_llm(backend, tokenizer, load_texts(job.input.prompts), settings), job.output[0])
