"""Read the file of the setting `texts`, so that a mistake in it shows before the long jobs start."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.texts import TEXTS_FORMAT
from concept_directions.data.readers.new_texts import read_new_texts

with run_job(globals()) as (job, settings):
    TEXTS_FORMAT.save(
        read_new_texts(Path(job.params.file[0]), settings.columns, settings.positive_label), job.output[0]
    )
