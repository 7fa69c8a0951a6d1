"""Train MLPs by ERM, adversarial training and tilted ERM, and measure their stability."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.encoding import encode_table
from concept_directions.case_studies.tabular.methods import train_mlps
from concept_directions.case_studies.tabular.network import save_networks
from concept_directions.case_studies.tabular.store import load_labelled_table
from concept_directions.storage.tables import save_table

with run_job(globals()) as (job, settings):
    networks, tables = train_mlps(encode_table(load_labelled_table(job.input.table), settings.seed), settings)
    save_networks(networks, job.output.networks)
    for name, table in tables.items():
        save_table(table, job.output[name])
