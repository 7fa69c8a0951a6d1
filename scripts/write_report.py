"""Write a study's provenance, its report, and the summary that the index shows."""

from pathlib import Path

from concept_directions.workflow.job import run_job

from concept_directions.activations.layers import select_layers
from concept_directions.evaluation.fitted_study import load_fitted_study
from concept_directions.evaluation.recommendation import recommend_directions
from concept_directions.reporting.provenance import describe_models, describe_study
from concept_directions.reporting.snippets import StudyFiles
from concept_directions.reporting.study import write_report
from concept_directions.storage.json_files import load_json, save_json
from concept_directions.storage.results import load_results

with run_job(globals()) as (job, settings):
    plan, directory = load_json(job.input.plan), Path(job.output.page).parent
    results, study = load_results(job.input), load_fitted_study(job.input)
    is_complete = "directions" in job.params.record["targets"]
    if not is_complete:  # a partial target leaves the recommended files of an earlier run as they are
        results |= recommend_directions(study, results.tables, None, settings)[0]
    # The workflow fetches an embedder before it knows whether the answers are closed and need none.
    is_judged = "continuation" in results.texts.get("scrubbing", ()) or (
        "steering" in results.tables and "judge" in results.tables["steering"]["scorer"].iloc[0]
    )
    records = {role: job.input.get(role) for role in job.params.roles if role != "judge" or is_judged}
    provenance = describe_study(
        job.params.dataset,
        job.params.applied | {"layers": select_layers(plan["layers"], settings)},
        describe_models({role: load_json(path) for role, path in records.items() if path}),
        plan,
        study.activations.provenance["runtime"],
        study.directions.notes,
    )
    save_json(provenance, job.output.provenance)
    files = StudyFiles(directory, is_complete, job.input.model)
    write_report(directory, results, load_json(job.input.check), provenance, files)
    save_json(job.params.record, job.output.record)
