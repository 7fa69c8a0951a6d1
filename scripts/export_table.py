"""Write a public table as a CSV file, which is then read like a user's file."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.recipes import export_table

with run_job(globals()) as (job, settings):
    path = Path(job.params.file[0]) if job.params.file else None
    export_table(job.params.recipe, path).to_csv(job.output[0], index=False)
