"""A study in memory: the stages in order. The workflow's entry scripts call the same stages."""

from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from concept_directions.activations.extraction import read_pairs
from concept_directions.activations.layers import select_layers
from concept_directions.activations.plan import plan_reading
from concept_directions.activations.replies import generate_reply_pairs
from concept_directions.activations.study_model import StudyModel
from concept_directions.activations.variants import build_control_pairs, build_rewritten_pairs
from concept_directions.activations.words import read_words
from concept_directions.cli import ROOT
from concept_directions.config import Settings
from concept_directions.data.controls import build_controls
from concept_directions.data.in_memory import open_dataset
from concept_directions.data.preparation import prepare_pairs
from concept_directions.directions.fitting import fit_methods
from concept_directions.directions.gradients import compute_gradient_directions
from concept_directions.directions.methods import select_methods
from concept_directions.directions.scrubbing import fit_scrubbing
from concept_directions.directions.store import Directions, ReadSettings
from concept_directions.errors import UserError
from concept_directions.evaluation.capability import check_steering_capability
from concept_directions.evaluation.classification import evaluate_classification
from concept_directions.evaluation.environments import evaluate_environment_transfer
from concept_directions.evaluation.fitted_study import FittedStudy
from concept_directions.evaluation.reading_examples import score_reading_examples
from concept_directions.evaluation.reading_verdict import recommend_reading
from concept_directions.evaluation.recommendation import recommend_directions
from concept_directions.evaluation.removal.ablation import evaluate_ablation
from concept_directions.evaluation.removal.accuracy import evaluate_removal
from concept_directions.evaluation.removal.scrubbing import evaluate_scrubbing
from concept_directions.evaluation.stability.stage import evaluate_stability
from concept_directions.evaluation.stability.text_cost import RewrittenPairs
from concept_directions.evaluation.steering.confirmation import plan_confirmation
from concept_directions.evaluation.steering.planning import plan_steering
from concept_directions.evaluation.steering.scoring import Scorer, create_answer_scorer, create_judge
from concept_directions.evaluation.steering.tables import tabulate_steering
from concept_directions.evaluation.steering.trials import generate_baselines, generate_trials
from concept_directions.evaluation.steering.vectors import list_conditions
from concept_directions.models.factory import create_backend
from concept_directions.models.in_memory import (
    count_threads,
    describe_loaded_model,
    fetch_auxiliary_models,
    prepare_loaded_model,
)
from concept_directions.models.judges import check_judge_label
from concept_directions.reporting.provenance import describe_models, describe_study, list_applied_settings
from concept_directions.rewrites.pairs import rewrite_test_pairs
from concept_directions.rewrites.rewriter import Rewriter
from concept_directions.rewrites.user_checks import check_user_rewrites
from concept_directions.storage.results import Results
from concept_directions.study_result import Study

Target = Literal["classification", "steering", "removal", "scrubbing", "stability", "directions"]


def run_study(
    model: Any, tokenizer: Any, pairs: Any, target: Target = "directions", **overrides: Any
) -> Study:
    """Run the workflow's `target` on a loaded model. The model is not modified, and nothing is saved.

    `pairs` is a path, the name of a data set, a DataFrame, or a list of (positive, negative). The keyword arguments
    are the settings of config.yaml.
    """
    if target not in get_args(Target):
        raise UserError(f"`target` must be one of {', '.join(get_args(Target))}, not {target!r}.")
    with open_dataset(pairs, overrides, partial(_generate_pairs, model, tokenizer)) as (
        title,
        credit,
        files,
        settings,
    ):
        pairs, check = prepare_pairs(files, title, settings)
    needs_stability = target in ("stability", "directions")
    needs_steering = needs_stability or target == "steering"
    needs_scrubbing = target in ("scrubbing", "directions")
    needs_rewrites = needs_stability and "text" in settings.stability.costs

    # Whatever can be refused is refused before the model runs.
    model, config = prepare_loaded_model(model, tokenizer, settings)
    plan = plan_reading(pairs, tokenizer, config, settings)
    prompts = plan_steering(pairs, tokenizer, config, settings) if needs_steering or needs_scrubbing else None
    if needs_rewrites:
        check_user_rewrites(pairs, tokenizer, config, settings)
    scorer = None if prompts is None else prompts["scorer"].iloc[0]
    auxiliary = fetch_auxiliary_models(
        settings, judge=scorer in ("judge", "trained_judge"), rewriter=needs_rewrites
    )
    if scorer == "judge":
        check_judge_label(auxiliary["judge"], settings)

    reader = StudyModel(create_backend(model), tokenizer, plan)
    study = _fit_study(reader, pairs, settings)
    results = Results() | evaluate_classification(study) | evaluate_environment_transfer(study, settings)
    results |= _run_reading_verdict(reader, study, results, check)
    [verdict] = results.tables["reading_verdict"].to_dict("records")
    results |= score_reading_examples(reader, pairs, study.directions, verdict, settings.seed)
    rewrites, erasers, questions = None, None, ROOT / "resources/questions.csv"
    judge = None if prompts is None else create_judge(auxiliary.get("judge"), pairs, prompts, settings)
    if needs_steering and prompts is not None:
        score_trials = judge or create_answer_scorer(reader, prompts, study.directions, settings)
        results |= _run_steering(
            reader, prompts, study.directions, score_trials, results.tables["controls"], settings
        )
    if target in ("removal", "directions"):
        results |= evaluate_removal(study, settings)
    if needs_stability:
        rewritten = None
        if needs_rewrites:
            rewrites = rewrite_test_pairs(pairs, Rewriter.from_files(auxiliary, settings), settings)
            readable, rewritten_pairs = build_rewritten_pairs(reader, pairs, rewrites)
            rewritten = RewrittenPairs(study, readable, read_pairs(reader, rewritten_pairs))
        results |= evaluate_ablation(reader, study, results.tables, settings)
        results |= evaluate_stability(study, results.tables, rewritten, settings)
    if needs_scrubbing and prompts is not None:
        fitted = fit_scrubbing(reader, pairs, ROOT / "resources/open_questions.csv", settings)
        erasers = fitted["Scrubbing"]
        results |= evaluate_scrubbing(reader, study, fitted, judge, questions, settings)
    verdicts, recommended, erasers = recommend_directions(study, results.tables, erasers, settings)
    results |= verdicts
    if target == "directions":
        results |= check_steering_capability(reader, recommended, questions)

    models = {"model": describe_loaded_model(model)} | describe_models(
        {role: files.to_record() for role, files in auxiliary.items()}
    )
    applied = list_applied_settings(settings, credit)
    applied["layers"] = select_layers(plan["layers"], settings)
    provenance = describe_study(
        title, applied, models, plan, study.activations.provenance["runtime"], study.directions.notes
    )
    return Study(
        pairs, check, study.activations, study.directions, results, provenance, rewrites, recommended, erasers
    )


def fit_directions(
    model: Any, tokenizer: Any, pairs: Any, *, use_all_pairs: bool = False, **overrides: Any
) -> Directions:
    """The directions of `run_study`, as `directions[method][layer]`, without any evaluation.

    They are fitted on the split `fit`, or with `use_all_pairs` on `fit`, `probe` and `test` together.
    """
    with open_dataset(pairs, overrides, partial(_generate_pairs, model, tokenizer)) as (
        title,
        _,
        files,
        settings,
    ):
        pairs, _ = prepare_pairs(files, title, settings)
    model, config = prepare_loaded_model(model, tokenizer, settings, for_generation=False)
    plan = plan_reading(pairs, tokenizer, config, settings)
    fitted = pairs[pairs["split"].isin(["fit", "probe", "test"] if use_all_pairs else ["fit"])]
    reader = StudyModel(create_backend(model), tokenizer, plan)
    return _fit_study(reader, fitted.assign(split="fit").reset_index(drop=True), settings).directions


def _generate_pairs(model: Any, tokenizer: Any, questions: Path, settings: Settings) -> pd.DataFrame:
    backend = create_backend(prepare_loaded_model(model, tokenizer, settings)[0])
    return generate_reply_pairs(backend, tokenizer, questions, settings)


def _fit_study(model: StudyModel, pairs: pd.DataFrame, settings: Settings) -> FittedStudy:
    methods = select_methods(settings.methods)
    words = read_words(model, settings) if "OnePrompt" in methods and settings.words else None
    gradients = (
        compute_gradient_directions(model, pairs, settings)
        if "Gradient" in methods
        else "It was not selected."
    )
    activations = read_pairs(model, pairs)
    directions = fit_methods(
        pairs, activations, words, settings, count_threads(), gradients, ReadSettings.from_plan(model.plan)
    )
    return FittedStudy(pairs, activations, directions, count_threads())


def _run_reading_verdict(model: StudyModel, study: FittedStudy, results: Results, check: dict) -> Results:
    controls = build_controls(study.pairs)
    variants = controls.variants
    activations = (
        read_pairs(model, build_control_pairs(model, study.pairs, variants)) if len(variants) else None
    )
    return recommend_reading(study, results.tables, controls, activations, check)


def _run_steering(
    model: StudyModel,
    prompts: pd.DataFrame,
    directions: Directions,
    score_trials: Scorer,
    controls: pd.DataFrame,
    settings: Settings,
) -> Results:
    steered = generate_trials(
        model, prompts, directions, list_conditions(directions, controls, settings), settings
    )
    trials = [
        score_trials(pd.concat([generate_baselines(model, prompts, settings), steered], ignore_index=True))
    ]
    confirmation = generate_trials(
        model, prompts, directions, plan_confirmation(trials, prompts, controls, settings), settings
    )
    return tabulate_steering(
        trials, [score_trials(confirmation)] if len(confirmation) else [], prompts, directions, settings
    )
