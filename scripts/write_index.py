"""Rewrite results/index.html from all that results holds, whichever call made it."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.reporting.index import write_index

with run_job(globals()):
    write_index(Path("results"))
