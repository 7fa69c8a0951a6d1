"""Check the judge's positive class before the long jobs start."""

from concept_directions.workflow.job import run_job

from concept_directions.models.hub import ModelFiles
from concept_directions.models.judges import check_judge_label

with run_job(globals()) as (job, settings):
    check_judge_label(ModelFiles.load(job.input[0]), settings)
