# Downloads, and from files to pairs.


rule download:
    output:
        directory("results/_downloads/{source}"),
    log:
        f"{LOGS}/download/{{source}}.log",
    wildcard_constraints:
        source="[^/]+",
    localrule: True
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        downloads=lambda wildcards: list_downloads(wildcards.source, SETTINGS),
    script:
        "../scripts/download_data.py"


rule fetch_model:
    input:
        lambda wildcards: SOURCES.model_inputs[wildcards.model],
    output:
        MODEL_FILES,
    log:
        f"{LOGS}/fetch_model/{{model}}.log",
    priority: 85
    localrule: True
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        fetch=lambda wildcards: SOURCES.fetches[wildcards.model],
    script:
        "../scripts/fetch_model.py"


rule generate_replies:
    input:
        lambda wildcards: list_rule_inputs([DATASETS[wildcards.dataset].questions]),
        model=MODEL_FILES.format(model=MODELS[0]),
    output:
        f"{DATASET}/replies.jsonl",
    log:
        f"{LOGS}/generate_replies/{{dataset}}.log",
    benchmark:
        f"{LOGS}/generate_replies/{{dataset}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("generate_replies.py"),
        claim=lambda wildcards: DATASETS[wildcards.dataset].claim,
        questions=lambda wildcards: describe_file(DATASETS[wildcards.dataset].questions),
    script:
        "../scripts/generate_replies.py"


rule make_pairs:
    input:
        lambda wildcards: list_rule_inputs(DATASETS[wildcards.dataset].files.values()),
    output:
        pairs=PAIRS,
        check=f"{DATASET}/data_check.json",
    log:
        f"{LOGS}/make_pairs/{{dataset}}.log",
    benchmark:
        f"{LOGS}/make_pairs/{{dataset}}.tsv"
    priority: 90
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("make_pairs.py"),
        claim=lambda wildcards: DATASETS[wildcards.dataset].claim,
        files=lambda wildcards: {
            split: describe_file(file)
            for split, file in DATASETS[wildcards.dataset].files.items()
        },
    script:
        "../scripts/make_pairs.py"
