"""Compute the stability scores, diagnose the failures, and check the scores against real shifts."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.store import load_activations
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.stability.stage import evaluate_stability
from concept_directions.evaluation.stability.text_cost import RewrittenPairs
from concept_directions.rewrites.store import load_rewrites
from concept_directions.storage.results import load_results, save_results

with run_job(globals()) as (job, settings):
    study, rewritten = load_fitted_study(job.input, job.threads), None
    if directory := job.input.rewritten:
        rewritten = RewrittenPairs(
            study, load_rewrites(Path(directory, "rewrites.parquet")), load_activations(directory)
        )
    save_results(
        evaluate_stability(study, load_results(job.input).tables, rewritten, settings),
        Path(job.output[0]).parents[1],
    )
