"""Read, check and split a labelled table, and show how it was read."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.reading import read_labelled_table
from concept_directions.case_studies.tabular.store import save_labelled_table
from concept_directions.workflow.names import write_claim

with run_job(globals()) as (job, settings):
    path = Path(job.input[0] if job.params.recipe else job.params.file[0])
    table, notes = read_labelled_table(path, **job.params.options)
    save_labelled_table(table, job.output.table)
    Path(job.output.check).write_text("\n".join(notes) + "\n", encoding="utf-8")
    directory = Path(job.output.table).parent
    write_claim(directory, job.params.claim)
    print(f"\nData check for {directory.name}:", *notes, sep="\n  ", end="\n\n")
