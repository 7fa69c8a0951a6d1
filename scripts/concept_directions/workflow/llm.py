"""The files, models and directories of the language-model case study."""

from dataclasses import dataclass
from pathlib import Path

from concept_directions.workflow import fingerprints
from concept_directions.workflow.names import NameAllocator
from concept_directions.workflow.sources import LLM_RESULTS, DataFile, Sources, make_relative

_QUESTION_FILES = {"bundled": ("questions.csv", "bundled"), "trivia": ("geography", "trivia")}
_REFUSAL_FILES = {"bundled": ("refusals.csv", "bundled")}
# These affect only how the replies are scored and plotted.
_SWEEP_KEYS = {"divergence", "theta_points", "risks", "shown_risks"}


@dataclass(frozen=True)
class LlmStudy:
    directory: Path  # of the tables, texts and figures
    claim: str
    cache: Path  # of the prompts and replies, shared by runs that differ only in their models
    questions: DataFile
    refusals: DataFile
    models: dict[str, str]  # from a model's label in the tables to its directory name


def resolve_llm_study(sources: Sources) -> LlmStudy:
    settings = sources.settings
    questions, questions_identity = _resolve_file(settings.questions, _QUESTION_FILES, sources)
    refusals, refusals_identity = _resolve_file(settings.refusals, _REFUSAL_FILES, sources)
    identity = {
        "files": [questions_identity, refusals_identity],
        "llm": settings.llm.model_dump(exclude=_SWEEP_KEYS),
        "rewriter": [settings.rewrites.embedder, settings.rewrites.paraphraser, settings.entailment_model],
        "seed": settings.seed,
        "dtype": settings.dtype,
    }
    models = list(dict.fromkeys(map(sources.register_model, settings.llm_models)))
    title = Path(settings.questions).stem
    allocator = NameAllocator(lambda name: [LLM_RESULTS / name])
    name, claim = allocator.allocate_name(title, [identity, sorted(models)], variant=settings.seed != 0)
    cache = LLM_RESULTS / "_cache" / fingerprints.hash_value(identity)
    return LlmStudy(LLM_RESULTS / name, claim, cache, questions, refusals, _label_models(models))


def _resolve_file(name: str, known: dict[str, tuple[str, str]], sources: Sources) -> tuple[DataFile, str]:
    if name in known:
        return sources.resolve_data_file(*known[name]), name
    return sources.resolve_data_file(name), f"file:{make_relative(name)}"


def _label_models(directory_names: list[str]) -> dict[str, str]:
    """Labels omit the owner's name, if they stay unique without it."""
    short = {name.rpartition("--")[2]: name for name in directory_names}
    return short if len(short) == len(directory_names) else {name: name for name in directory_names}
