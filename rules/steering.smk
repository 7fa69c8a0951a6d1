# Is the direction enough to change what the model writes?

PROMPTS = f"{CACHE}/steering/prompts.parquet"
CONFIRMED_CONDITIONS = f"{CACHE}/steering/confirmation.json"
HAS_CONFIRMATION = not SETTINGS.steering.test_all or SETTINGS.steering.doses != []
TRIALS = [
    f"{CACHE}/steering/scored_{part}.parquet" for part in range(SETTINGS.steering_jobs)
]


rule check_judge:
    input:
        lambda wildcards: JUDGES[wildcards.dataset],
    output:
        touch(f"{DATASET}/.judge_checked"),
    log:
        f"{LOGS}/check_judge/{{dataset}}.log",
    priority: 80
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("check_judge.py"),
    script:
        "../scripts/check_judge.py"


rule plan_steering:
    input:
        pairs=PAIRS,
        model=MODEL_FILES,
    output:
        PROMPTS,
    log:
        f"{STUDY_LOGS}/plan_steering.log",
    benchmark:
        f"{STUDY_LOGS}/plan_steering.tsv"
    priority: 80
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("plan_steering.py"),
    script:
        "../scripts/plan_steering.py"


rule generate_steered:
    input:
        **STUDY_MODEL,
        directions=DIRECTIONS,
        prompts=PROMPTS,
        controls=list_tables("controls")[0],
        conditions=lambda wildcards: (
            CONFIRMED_CONDITIONS if wildcards.part == "confirmation" else []
        ),
    output:
        f"{CACHE}/steering/generated_{{part}}.parquet",
    log:
        f"{STUDY_LOGS}/generate_steered/{{part}}.log",
    benchmark:
        f"{STUDY_LOGS}/generate_steered/{{part}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("generate_steered.py"),
    script:
        "../scripts/generate_steered.py"


rule score_steered:
    input:
        unpack(get_judge_inputs),
        **STUDY_MODEL,
        pairs=PAIRS,
        directions=DIRECTIONS,
        trials=f"{CACHE}/steering/generated_{{part}}.parquet",
        prompts=PROMPTS,
    output:
        f"{CACHE}/steering/scored_{{part}}.parquet",
    log:
        f"{STUDY_LOGS}/score_steered/{{part}}.log",
    benchmark:
        f"{STUDY_LOGS}/score_steered/{{part}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("score_steered.py"),
    script:
        "../scripts/score_steered.py"


rule plan_confirmation:
    input:
        list_tables("controls"),
        trials=TRIALS,
        prompts=PROMPTS,
    output:
        CONFIRMED_CONDITIONS,
    log:
        f"{STUDY_LOGS}/plan_confirmation.log",
    benchmark:
        f"{STUDY_LOGS}/plan_confirmation.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(),
    params:
        **track_script("plan_confirmation.py"),
    script:
        "../scripts/plan_confirmation.py"


rule tabulate_steering:
    input:
        trials=TRIALS,
        confirmation=[f"{CACHE}/steering/scored_confirmation.parquet"]
        * HAS_CONFIRMATION,
        prompts=PROMPTS,
        directions=DIRECTIONS,
    output:
        list_tables(
            "steering",
            "steering_baselines",
            "steering_stability",
            "steering_coefficients",
            "dose_response",
        ),
        list_texts("steering", "dose_response"),
    log:
        f"{STUDY_LOGS}/tabulate_steering.log",
    benchmark:
        f"{STUDY_LOGS}/tabulate_steering.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(),
    params:
        **track_script("tabulate_steering.py"),
    script:
        "../scripts/tabulate_steering.py"


rule check_capability:
    input:
        **STUDY_MODEL,
        recommended=f"{STUDY}/recommended.safetensors",
        questions=QUESTIONS,
    output:
        list_tables("steering_capability"),
    log:
        f"{STUDY_LOGS}/check_capability.log",
    benchmark:
        f"{STUDY_LOGS}/check_capability.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("check_capability.py"),
    script:
        "../scripts/check_capability.py"
