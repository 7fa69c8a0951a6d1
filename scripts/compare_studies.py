"""Compare the models by relative depth, and test each data set's directions on the others."""

from pathlib import Path
from types import SimpleNamespace

from concept_directions.workflow.job import run_job

from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.transfer import compare_studies
from concept_directions.storage.results import save_results
from concept_directions.storage.tables import load_table

with run_job(globals()) as (job, _):
    studies = {
        model: {
            name: (load_fitted_study(SimpleNamespace(**paths)), load_table(paths["classification"]))
            for name, paths in datasets.items()
        }
        for model, datasets in job.params.studies.items()
    }
    save_results(compare_studies(studies), Path(job.output[0]).parents[1])
