"""Check that `tabular.intervene_on` names a feature, before the training starts."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.tabular.encoding import encode_table
from concept_directions.case_studies.tabular.ranking import find_feature
from concept_directions.case_studies.tabular.store import load_labelled_table

with run_job(globals()) as (job, settings):
    data = encode_table(load_labelled_table(job.input.table), settings.seed)
    find_feature(str(settings.tabular.intervene_on), data.features)
