"""Draw one figure of a case study."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.escaped_tables import load_escaped_table
from concept_directions.reporting.figures.case_studies.registry import CASE_STUDY_FIGURES
from concept_directions.reporting.figures.style import save_figure
from concept_directions.storage.tables import load_table

with run_job(globals()) as (job, settings):
    (name, _, arguments), title = job.params.plot, job.params.table_title
    tables = map(load_escaped_table if title else load_table, job.input)
    figure, caption = CASE_STUDY_FIGURES[name](*tables, *arguments)
    save_figure(figure, f"{title}: {caption}" if title else caption, job.output[0])
