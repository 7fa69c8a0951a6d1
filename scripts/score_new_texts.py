"""Score new texts with the direction that is recommended for reading."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.texts import TEXTS_FORMAT
from concept_directions.directions.monitor import create_monitor
from concept_directions.directions.store import load_directions
from concept_directions.errors import UserError
from concept_directions.evaluation.new_texts import score_new_texts
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import Hardware, load_model
from concept_directions.reporting.scores import write_scores
from concept_directions.storage.tables import load_table

with run_job(globals()) as (job, settings):
    [verdict] = load_table(job.input.verdict).to_dict("records")
    if not verdict["usable"]:
        raise UserError(f"No usable direction for reading, so no texts are scored. {verdict['reason']}")
    direction = load_directions(job.input.directions)[verdict["method"]][verdict["layer"]]
    model, tokenizer = load_model(ModelFiles.load(job.input.model), Hardware.from_settings(settings))
    results = score_new_texts(
        create_monitor(model, tokenizer, direction, {}), TEXTS_FORMAT.load(job.input.texts)
    )
    write_scores(Path(job.output.page).parent, results, verdict, job.params.names)
