# From pairs to activations, directions and their classification.


rule plan_study:
    input:
        pairs=PAIRS,
        model=MODEL_FILES,
    output:
        plan=PLAN,
        texts=f"{CACHE}/texts.parquet",
    log:
        f"{STUDY_LOGS}/plan_study.log",
    benchmark:
        f"{STUDY_LOGS}/plan_study.tsv"
    priority: 80
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("plan_study.py"),
    script:
        "../scripts/plan_study.py"


rule extract_shard:
    input:
        **STUDY_MODEL,
        texts=f"{CACHE}/texts.parquet",
    output:
        temp(directory(f"{CACHE}/shards/{{shard}}-of-{{shards}}")),
    log:
        f"{STUDY_LOGS}/extract_shard/{{shard}}-of-{{shards}}.log",
    benchmark:
        f"{STUDY_LOGS}/extract_shard/{{shard}}-of-{{shards}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("extract_shard.py"),
    script:
        "../scripts/extract_shard.py"


rule merge_shards:
    input:
        pairs=PAIRS,
        shards=list_shards,
    output:
        directory(ACTIVATIONS),
    log:
        f"{STUDY_LOGS}/merge_shards.log",
    benchmark:
        f"{STUDY_LOGS}/merge_shards.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(),
    params:
        # The shards are deleted after merging, and with them Snakemake's record of their parameters.
        **track_script("merge_shards.py", "extract_shard.py"),
    script:
        "../scripts/merge_shards.py"


rule read_words:
    input:
        **STUDY_MODEL,
    output:
        f"{CACHE}/words.safetensors",
    log:
        f"{STUDY_LOGS}/read_words.log",
    benchmark:
        f"{STUDY_LOGS}/read_words.tsv"
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_model(GPUS, minutes=5),
    params:
        **track_script("read_words.py"),
    script:
        "../scripts/read_words.py"


rule compute_gradients:
    input:
        **STUDY_MODEL,
        pairs=PAIRS,
    output:
        f"{CACHE}/gradients.safetensors",
    log:
        f"{STUDY_LOGS}/compute_gradients.log",
    benchmark:
        f"{STUDY_LOGS}/compute_gradients.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("compute_gradients.py"),
    script:
        "../scripts/compute_gradients.py"


rule fit_directions:
    input:
        pairs=PAIRS,
        activations=ACTIVATIONS,
        words=get_words_input,
        gradients=get_gradients_input,
        plan=PLAN,
    output:
        DIRECTIONS,
    log:
        f"{STUDY_LOGS}/fit_directions.log",
    benchmark:
        f"{STUDY_LOGS}/fit_directions.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("fit_directions.py"),
    script:
        "../scripts/fit_directions.py"


rule classify:
    input:
        **FITTED_STUDY,
    output:
        list_tables("classification", "cosine", "environment_transfer"),
    log:
        f"{STUDY_LOGS}/classify.log",
    benchmark:
        f"{STUDY_LOGS}/classify.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("classify.py"),
    script:
        "../scripts/classify.py"
