"""Download a model, or find its directory, and record the revision."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.models.hub import fetch_model
from concept_directions.workflow.names import write_claim

with run_job(globals()) as (job, _):
    options = dict(job.params.fetch)
    claim = options.pop("claim")
    fetch_model(**options).save(job.output[0])
    write_claim(Path(job.output[0]).parent, claim)
