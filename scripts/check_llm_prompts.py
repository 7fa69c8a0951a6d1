"""Check that each question and request fits one model's context, without loading weights."""

from concept_directions.workflow.job import run_job

from concept_directions.case_studies.llm.outcomes import select_readable_prompts
from concept_directions.case_studies.llm.prompts import build_prompts, load_items
from concept_directions.models.hub import ModelFiles
from concept_directions.models.loading import load_config, load_tokenizer

with run_job(globals()) as (job, settings):
    files = ModelFiles.load(job.input.model)
    config, tokenizer = load_config(files), load_tokenizer(files)
    questions, refusals = load_items(job.params.questions[0], job.params.refusals[0], settings)
    prompts = build_prompts(questions, refusals, None, settings)
    select_readable_prompts(prompts, tokenizer, config, settings.llm.reply_tokens)
