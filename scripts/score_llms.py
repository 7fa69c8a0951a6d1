"""Score and rank the models on both tasks."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.llm.scores import score_llms
from concept_directions.storage.tables import load_texts, save_table, save_texts
from concept_directions.workflow.names import write_claim

with run_job(globals()) as (job, settings):
    outcomes = dict(zip(job.params.models, map(load_texts, job.input), strict=True))
    for name, table in score_llms(outcomes, settings).items():
        (save_table if job.output[name].endswith(".csv") else save_texts)(table, job.output[name])
    write_claim(Path(job.output.stability).parents[1], job.params.claim)
