"""Choose a direction for each use, and save the usable ones and the erasers."""

from pathlib import Path
from typing import cast

from concept_directions.workflow.job import run_job

from concept_directions.directions.control_vector import save_control_vector
from concept_directions.directions.erasers import Erasers, load_erasers
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.recommendation import recommend_directions
from concept_directions.storage.results import load_results, save_results

with run_job(globals()) as (job, settings):
    study, tables = load_fitted_study(job.input, job.threads), load_results(job.input).tables
    results, recommended, erasers = recommend_directions(
        study, tables, load_erasers(job.input.erasers), settings
    )
    save_results(results, Path(job.output[0]).parents[1])
    recommended.save(job.output.vectors)
    save_control_vector(recommended, job.output.control_vector)
    cast(Erasers, erasers).save(job.output.erasers)
