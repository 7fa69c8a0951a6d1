"""Draw some of a study's figures, or those of a comparison."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.reporting.figures.registry import save_figures
from concept_directions.storage.results import load_results

with run_job(globals()) as (job, _):
    save_figures(job.output.keys(), load_results(job.input).tables, Path(job.output[0]).parent)
