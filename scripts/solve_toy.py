"""Find the worst-case distributions of the toy problem."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.toy import solve_toy
from concept_directions.storage.tables import save_table

with run_job(globals()) as (job, settings):
    scores, points = solve_toy(settings.seed)
    save_table(scores, job.output.scores)
    save_table(points, job.output.points)
