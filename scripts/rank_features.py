"""Rank the features of the ERM networks by their stability, and retrain against one of them."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.encoding import encode_table
from concept_directions.case_studies.tabular.escaped_tables import save_escaped_table
from concept_directions.case_studies.tabular.intervention import rank_features
from concept_directions.case_studies.tabular.network import load_networks
from concept_directions.case_studies.tabular.store import load_labelled_table

with run_job(globals()) as (job, settings):
    data = encode_table(load_labelled_table(job.input.table), settings.seed)
    networks = load_networks(job.input.networks)["ERM"]
    for name, table in rank_features(networks, data, job.params.group_column, settings).items():
        save_escaped_table(table, job.output[name])
