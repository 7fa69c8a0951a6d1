"""Compute the directions of the method Gradient, or record why there are none."""

from concept_directions.workflow.job import run_job

from concept_directions.data.store import load_pairs
from concept_directions.directions.gradients import compute_gradient_directions
from concept_directions.storage.tensor_files import save_tensors
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    result = compute_gradient_directions(
        load_study_model(job.input, settings), load_pairs(job.input.pairs), settings
    )
    tensors, reason = ({}, result) if isinstance(result, str) else ({"gradients": result}, None)
    save_tensors(job.output[0], "gradients", tensors, reason=reason)
