"""Read, split and check a data set."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.data.preparation import prepare_pairs
from concept_directions.data.store import save_pairs
from concept_directions.storage.json_files import save_json
from concept_directions.workflow.names import write_claim

with run_job(globals()) as (job, settings):
    files = {split: Path(path) for split, (path, _fingerprint) in job.params.files.items()}
    pairs, check = prepare_pairs(files, job.wildcards.dataset, settings)
    save_pairs(pairs, job.output.pairs)
    save_json(check, job.output.check)
    write_claim(Path(job.output.pairs).parent, job.params.claim)
