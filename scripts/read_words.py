"""Read the activations of OnePrompt's two words."""

from concept_directions.workflow.job import run_job

from concept_directions.activations.words import read_words
from concept_directions.storage.tensor_files import save_tensors
from concept_directions.workflow.model_inputs import load_study_model

with run_job(globals()) as (job, settings):
    save_tensors(
        job.output[0], "words", {"words": read_words(load_study_model(job.input, settings), settings)}
    )
