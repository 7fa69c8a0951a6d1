# How far must the data shift before the direction fails?


rule check_rewrites:
    input:
        pairs=PAIRS,
        model=MODEL_FILES,
        rewrites_file=lambda wildcards: list_rule_inputs([get_rewrites_file(wildcards)]),
    output:
        touch(f"{CACHE}/check_rewrites.done"),
    log:
        f"{STUDY_LOGS}/check_rewrites.log",
    benchmark:
        f"{STUDY_LOGS}/check_rewrites.tsv"
    priority: 80
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("check_rewrites.py"),
        rewrites_file=lambda wildcards: describe_file(get_rewrites_file(wildcards)),
    script:
        "../scripts/check_rewrites.py"


# Every studied model gets the same rewrites.
rule make_rewrites:
    input:
        **REWRITER_RECORDS,
        pairs=PAIRS,
        rewrites_file=lambda wildcards: list_rule_inputs([get_rewrites_file(wildcards)]),
    output:
        f"{DATASET}/rewrites.parquet",
    log:
        f"{LOGS}/make_rewrites/{{dataset}}.log",
    benchmark:
        f"{LOGS}/make_rewrites/{{dataset}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("make_rewrites.py"),
        rewrites_file=lambda wildcards: describe_file(get_rewrites_file(wildcards)),
    script:
        "../scripts/make_rewrites.py"


rule extract_rewrites:
    input:
        **STUDY_MODEL,
        pairs=PAIRS,
        rewrites=f"{DATASET}/rewrites.parquet",
        check=lambda wildcards: (
            f"{CACHE}/check_rewrites.done" if get_rewrites_file(wildcards) else []
        ),
    output:
        directory(f"{CACHE}/rewrite_activations"),
    log:
        f"{STUDY_LOGS}/extract_rewrites.log",
    benchmark:
        f"{STUDY_LOGS}/extract_rewrites.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("extract_rewrites.py"),
    script:
        "../scripts/extract_rewrites.py"


rule evaluate_stability:
    input:
        list_tables("classification", "reading_verdict"),
        **FITTED_STUDY,
        rewritten=require_text_cost(f"{CACHE}/rewrite_activations"),
    output:
        list_tables(
            "stability",
            "feature_stability",
            "removal_shift",
            "validation",
            "validation_points",
        ),
        list_texts("leaned_on_pairs"),
        require_text_cost(
            list_tables("rewrite_accuracy") + list_texts("flipping_rewrites")
        ),
    log:
        f"{STUDY_LOGS}/evaluate_stability.log",
    benchmark:
        f"{STUDY_LOGS}/evaluate_stability.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("evaluate_stability.py"),
    script:
        "../scripts/evaluate_stability.py"
