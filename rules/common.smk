# Settings, paths, and the functions that rules share.

import functools
import os
import sys
import time
from pathlib import Path

ROOT = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parent
# A checkout runs its own library, whatever else is installed. A wheel has it in site-packages.
if (ROOT / "scripts/concept_directions").is_dir():
    sys.path.insert(0, str(ROOT / "scripts"))
    search_path = filter(None, [sys.path[0], os.getenv("PYTHONPATH")])
    os.environ.update(PYTHONPATH=os.pathsep.join(search_path))

from concept_directions.config import get_judge_model
from concept_directions.data.catalog import list_downloads
from concept_directions.errors import UserError
from concept_directions.reporting import listing
from concept_directions.reporting.cards import build_cards, format_cards
from concept_directions.storage.json_files import load_json
from concept_directions.workflow import fingerprints, job
from concept_directions.workflow.datasets import resolve_datasets
from concept_directions.workflow.dependencies import JobFiles
from concept_directions.workflow.metadata_backup import MetadataBackup
from concept_directions.workflow.report_targets import list_report_targets
from concept_directions.workflow.resources import (
    is_on_cluster,
    request_analysis,
    request_light,
    request_model,
    resolve_gpu_count,
)
from concept_directions.workflow.settings import (
    parse_settings,
    select_settings,
    store_cluster_settings,
)
from concept_directions.workflow.sources import Sources, describe_file, list_rule_inputs

with job.stop_on_user_error():
    SETTINGS = parse_settings(config, workflow.config_settings.config_args)
    SOURCES = Sources(SETTINGS)
    DATASETS = resolve_datasets(SOURCES)
    MODELS = list(dict.fromkeys(map(SOURCES.register_model, SETTINGS.model)))
    JUDGES = {
        name: SOURCES.get_model_record(get_judge_model(dataset.settings))
        for name, dataset in DATASETS.items()
    }
    REWRITER_RECORDS = SOURCES.list_rewriter_records()
    NEW_TEXTS = SETTINGS.texts and SOURCES.resolve_data_file(SETTINGS.texts)

DATASET = "results/{dataset}"
STUDY = f"{DATASET}/{{model}}"
CACHE = f"{STUDY}/cache"
PAIRS = f"{DATASET}/pairs.parquet"
MODEL_FILES = "results/_models/{model}/files.json"
PLAN = f"{CACHE}/plan.json"
ACTIVATIONS = f"{STUDY}/activations"
DIRECTIONS = f"{STUDY}/directions.safetensors"
# The inputs of `load_study_model` and of `load_fitted_study`.
STUDY_MODEL = {"model": MODEL_FILES, "plan": PLAN}
FITTED_STUDY = {"pairs": PAIRS, "activations": ACTIVATIONS, "directions": DIRECTIONS}
QUESTIONS = str(ROOT / "resources/questions.csv")
LOGS = "results/_logs"
STUDY_LOGS = f"{LOGS}/{{dataset}}/{{model}}"

IS_ON_CLUSTER = is_on_cluster(workflow.resource_settings.overwrite_resource_scopes)
IS_MAIN_WORKFLOW = Path(workflow.main_snakefile).parent.resolve() == ROOT.resolve()
if IS_ON_CLUSTER and IS_MAIN_WORKFLOW:
    store_cluster_settings(SETTINGS, workflow.config_settings)
GPUS = resolve_gpu_count(SETTINGS.gpus, cluster=IS_ON_CLUSTER)
# Snakemake lowers these to the cores that it was given.
MODEL_THREADS = 4 if GPUS else 16
ANALYSIS_THREADS = 8
TEMPLATE_HASHES = [
    fingerprints.hash_file(path)
    for path in sorted(Path(listing.__file__).parent.glob("templates/[!.]*"))
]
START_TIME = time.time()
METADATA_BACKUP = MetadataBackup()


wildcard_constraints:
    dataset=r"[^/_][^/]*",
    model="[^/]+",
    shard=r"\d+",
    shards=r"\d+",
    part=r"\d+|confirmation",


def track_script(*scripts):
    """The parameters that rerun a rule: the hash of the scripts' code, and the settings that this code reads."""
    hashes, paths = zip(
        *(
            fingerprints.analyze_code(
                ROOT / "scripts" / script, Path(".snakemake/code_fingerprints")
            )
            for script in scripts
        )
    )

    def get_settings(wildcards):
        dataset = DATASETS.get(wildcards.get("dataset"))
        return select_settings(
            dataset.settings if dataset else SETTINGS, set().union(*paths)
        )

    return {"code": hashes, "settings": get_settings}


def list_tables(*names):
    return [f"{STUDY}/tables/{name}.csv" for name in names]


def list_texts(*names):
    return [f"{STUDY}/texts/{name}.jsonl" for name in names]


def list_figure_files(pngs, category, labels):
    """By name: each figure as Snakemake's own report lists it, then its PDF and its caption."""
    files = {}
    for png in pngs:
        listed = report(
            png, category=category, labels=labels | {"figure": Path(png).stem}
        )
        files[Path(png).stem] = [
            listed,
            *multiext(png.removesuffix(".png"), ".pdf", ".txt"),
        ]
    return files


def expand_studies(*patterns):
    return expand(patterns, dataset=DATASETS, model=MODELS)


def format_study_paths(**patterns):
    """By model, then data set, then the pattern's name."""
    return {
        model: {
            dataset: {
                name: pattern.format(dataset=dataset, model=model)
                for name, pattern in patterns.items()
            }
            for dataset in DATASETS
        }
        for model in MODELS
    }


def list_shards(wildcards):
    count = DATASETS[wildcards.dataset].shard_count
    return [f"{CACHE}/shards/{shard}-of-{count}" for shard in range(count)]


def get_words_input(wildcards):
    is_needed = "OnePrompt" in (SETTINGS.methods or ["OnePrompt"])
    return (
        f"{CACHE}/words.safetensors"
        if is_needed and DATASETS[wildcards.dataset].settings.words
        else []
    )


def get_gradients_input(wildcards):
    is_needed = "Gradient" in (SETTINGS.methods or ["Gradient"])
    return f"{CACHE}/gradients.safetensors" if is_needed else []


def get_judge_inputs(wildcards):
    is_named = DATASETS[wildcards.dataset].settings.judge not in (None, "none")
    return {
        "judge": JUDGES[wildcards.dataset],
        "check": [f"{DATASET}/.judge_checked"] * is_named,
    }


def get_rewrites_file(wildcards):
    return DATASETS[wildcards.dataset].rewrites_file


def require_new_texts(paths):
    with job.stop_on_user_error():
        if not NEW_TEXTS:
            raise UserError(
                "The target `scores` needs a file: add `texts=FILE` after `--config`."
            )
    return paths


def require_text_cost(paths):
    return paths if "text" in SETTINGS.stability.costs else []


def list_job_files():
    return [
        JobFiles(
            list(map(str, dag_job.input)),
            list(map(str, dag_job.output)),
            pending=not workflow.dag.noneedrun_finished(dag_job),
        )
        for dag_job in workflow.dag.jobs
    ]


def list_requested_targets():
    """Known once the DAG is built. As a module, the command line belongs to the outer workflow."""
    return workflow.dag_settings.targets if IS_MAIN_WORKFLOW else []


# Cached, since Snakemake evaluates a job's parameters again after it has deleted the previous record.
@functools.cache
def describe_report(dataset_name, model):
    """The targets that a study's report covers, and a fingerprint of what their results depend on."""
    dataset = DATASETS[dataset_name]
    files = *dataset.files.values(), dataset.questions, dataset.rewrites_file
    fingerprint = fingerprints.hash_value(
        [
            dataset.settings.model_dump_json(exclude={"dataset", "model", "texts"}),
            [list(map(describe_file, files)), SOURCES.fetches[model]],
            [track_script("write_report.py")["code"], TEMPLATE_HASHES],
        ]
    )
    record_path = Path(REPORT_RECORD.format(dataset=dataset_name, model=model))
    targets = list_report_targets(list_requested_targets(), record_path, fingerprint)
    return {"targets": targets, "fingerprint": fingerprint}


def require_target(target, paths):
    """An input function that returns `paths` if the command line names `target`."""
    return lambda _wildcards: paths if target in list_requested_targets() else []


def list_report_inputs(wildcards):
    targets, paths = describe_report(wildcards.dataset, wildcards.model)["targets"], []
    for target in targets:
        paths += list_tables(*TABLES_BY_TARGET.get(target, [])) + REPORT_INPUTS.get(
            target, []
        )
        for png in FIGURES.get(target, []):
            paths += multiext(png.removesuffix(".png"), ".png", ".txt")
    inputs = {"results": [path.format(**wildcards) for path in dict.fromkeys(paths)]}
    if {"steering", "scrubbing"} & set(targets):
        inputs["judge"] = JUDGES[wildcards.dataset]
    if "stability" in targets:
        inputs |= {
            role: require_text_cost(record) for role, record in REWRITER_RECORDS.items()
        }
    return inputs


def show_verdicts(working_directory):
    """Print the verdicts and the path of each requested report that is up to date."""
    if workflow.dag is None or workflow.execution_settings is None or workflow.dryrun:
        return
    for dag_job in sorted(workflow.dag.jobs, key=lambda item: str(item.output)):
        if dag_job.name == "write_report" and workflow.dag.noneedrun_finished(dag_job):
            summary = load_json(working_directory / dag_job.output.summary)
            title = f"{summary['dataset']} in {summary['model']['name']}"
            print(
                f"\n{format_cards(title, build_cards(summary))}\nReport: {dag_job.output.page}"
            )


def show_errors():
    for message in job.find_recent_errors(Path(LOGS), START_TIME):
        print(f"\n{message}\n", file=sys.stderr)
