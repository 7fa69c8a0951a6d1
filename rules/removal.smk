# Is the direction needed?


rule remove_directions:
    input:
        **FITTED_STUDY,
    output:
        list_tables("removal"),
    log:
        f"{STUDY_LOGS}/remove_directions.log",
    benchmark:
        f"{STUDY_LOGS}/remove_directions.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("remove_directions.py"),
    script:
        "../scripts/remove_directions.py"


rule ablate_model:
    input:
        list_tables("classification"),
        **FITTED_STUDY,
        **STUDY_MODEL,
    output:
        list_tables("ablation_layers", "ablation_likelihoods"),
    log:
        f"{STUDY_LOGS}/ablate_model.log",
    benchmark:
        f"{STUDY_LOGS}/ablate_model.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("ablate_model.py"),
    script:
        "../scripts/ablate_model.py"


rule scrub_model:
    input:
        unpack(get_judge_inputs),
        **FITTED_STUDY,
        **STUDY_MODEL,
        prompts=PROMPTS,
        questions=QUESTIONS,
        open_questions=str(ROOT / "resources/open_questions.csv"),
    output:
        list_tables("scrubbing_layers", "scrubbing_effects", "scrubbing_shift"),
        list_texts("scrubbing"),
        erasers=f"{CACHE}/erasers.safetensors",
    log:
        f"{STUDY_LOGS}/scrub_model.log",
    benchmark:
        f"{STUDY_LOGS}/scrub_model.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("scrub_model.py"),
    script:
        "../scripts/scrub_model.py"
