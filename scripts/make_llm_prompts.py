"""Sample questions and requests, and rewrite them."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.llm.prompts import build_prompts, load_items
from concept_directions.models.hub import load_model_records
from concept_directions.rewrites.rewriter import Rewriter
from concept_directions.storage.tables import save_texts

with run_job(globals()) as (job, settings):
    questions, refusals = load_items(job.params.questions[0], job.params.refusals[0], settings)
    rewriter = Rewriter.from_files(load_model_records(job.input), settings)
    save_texts(build_prompts(questions, refusals, rewriter, settings), job.output[0])
