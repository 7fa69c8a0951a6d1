"""Check that this model can read this data, and decide how."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.plan import check_disk_space, plan_reading
from concept_directions.activations.texts import TEXTS_FORMAT, DistinctTexts
from concept_directions.data.store import load_pairs
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import load_config, load_tokenizer
from concept_directions.storage.json_files import save_json

with run_job(globals()) as (job, settings):
    files, pairs = ModelFiles.load(job.input.model), load_pairs(job.input.pairs)
    config = load_config(files)
    plan = plan_reading(pairs, load_tokenizer(files), config, settings)
    check_disk_space(plan, Path(job.output.plan).parents[1])
    save_json(plan, job.output.plan)
    TEXTS_FORMAT.save(DistinctTexts.from_pairs(pairs).table, job.output.texts)
