"""Rewrite a sample of test pairs, and compute the cost of each rewrite."""

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.models.hub import load_model_records
from concept_directions.rewrites.pairs import rewrite_test_pairs
from concept_directions.rewrites.rewriter import Rewriter
from concept_directions.rewrites.store import save_rewrites

with run_job(globals()) as (job, settings):
    rewriter = Rewriter.from_files(load_model_records(job.input), settings)
    save_rewrites(rewrite_test_pairs(load_pairs(job.input.pairs), rewriter, settings), job.output[0])
