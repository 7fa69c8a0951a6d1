# Which direction reads the concept, and what it says about new texts.

from concept_directions.workflow.sources import name_scores_directory

SCORES_NAME = name_scores_directory(SETTINGS.texts or "")
SCORES = f"{STUDY}/scores/{SCORES_NAME}"


rule extract_controls:
    input:
        **STUDY_MODEL,
        pairs=PAIRS,
    output:
        directory(f"{CACHE}/control_activations"),
    log:
        f"{STUDY_LOGS}/extract_controls.log",
    benchmark:
        f"{STUDY_LOGS}/extract_controls.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("extract_controls.py"),
    script:
        "../scripts/extract_controls.py"


rule recommend_reading:
    input:
        list_tables("classification", "environment_transfer"),
        **FITTED_STUDY,
        variants=f"{CACHE}/control_activations",
        check=f"{DATASET}/data_check.json",
    output:
        list_tables("reading_verdict", "controls", "monitoring"),
    log:
        f"{STUDY_LOGS}/recommend_reading.log",
    benchmark:
        f"{STUDY_LOGS}/recommend_reading.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("recommend_reading.py"),
    script:
        "../scripts/recommend_reading.py"


rule score_examples:
    input:
        **STUDY_MODEL,
        pairs=PAIRS,
        directions=DIRECTIONS,
        verdict=list_tables("reading_verdict")[0],
    output:
        list_texts("reading"),
    log:
        f"{STUDY_LOGS}/score_examples.log",
    benchmark:
        f"{STUDY_LOGS}/score_examples.tsv"
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_model(GPUS, minutes=5),
    params:
        **track_script("score_examples.py"),
    script:
        "../scripts/score_examples.py"


rule read_new_texts:
    input:
        list_rule_inputs([NEW_TEXTS]),
    output:
        f"{DATASET}/new_texts/{SCORES_NAME}.parquet",
    log:
        f"{LOGS}/read_new_texts/{{dataset}}.log",
    benchmark:
        f"{LOGS}/read_new_texts/{{dataset}}.tsv"
    priority: 95
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("read_new_texts.py"),
        file=describe_file(NEW_TEXTS),
    script:
        "../scripts/read_new_texts.py"


rule score_new_texts:
    input:
        texts=f"{DATASET}/new_texts/{SCORES_NAME}.parquet",
        verdict=list_tables("reading_verdict")[0],
        model=MODEL_FILES,
        directions=DIRECTIONS,
    output:
        [f"{SCORES}/{name}" for name in ("scores.csv", "scores.jsonl", "summary.csv")],
        page=f"{SCORES}/scores.html",
    log:
        f"{STUDY_LOGS}/score_new_texts.log",
    benchmark:
        f"{STUDY_LOGS}/score_new_texts.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("score_new_texts.py"),
        templates=TEMPLATE_HASHES,
        names=lambda wildcards: {
            "texts": Path(SETTINGS.texts).name,
            "dataset": DATASETS[wildcards.dataset].title,
            "model": wildcards.model,
        },
    script:
        "../scripts/score_new_texts.py"


rule scores:
    input:
        lambda _wildcards: require_new_texts(expand_studies(f"{SCORES}/scores.html")),
