"""Download the files of one public source."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.data.download import download_files

with run_job(globals()) as (job, _):
    download_files(job.params.downloads, Path(job.output[0]))
