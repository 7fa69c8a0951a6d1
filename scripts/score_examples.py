"""Score every token of a few test pairs, with the direction that was chosen for reading."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.directions.store import load_directions
from concept_directions.evaluation.reading_examples import score_reading_examples
from concept_directions.storage.results import save_results
from concept_directions.storage.tables import load_table
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    [verdict] = load_table(job.input.verdict).to_dict("records")
    pairs, directions = load_pairs(job.input.pairs), load_directions(job.input.directions)
    results = score_reading_examples(
        load_study_model(job.input, settings), pairs, directions, verdict, settings.seed
    )
    save_results(results, Path(job.output[0]).parents[1])
