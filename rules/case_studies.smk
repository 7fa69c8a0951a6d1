# The case studies: a toy problem, MLPs on a table, and language models.

from concept_directions.workflow.llm import resolve_llm_study
from concept_directions.workflow.tabular import resolve_table

with job.stop_on_user_error():
    TABLE = resolve_table(SOURCES)
    LLM = resolve_llm_study(SOURCES)

CASE_STUDIES = "results/case_studies"
TOY = f"{CASE_STUDIES}/toy"
TABLE_LOGS = f"{LOGS}/tabular/{TABLE.directory.name}"
LLM_LOGS = f"{LOGS}/llm/{LLM.directory.name}"
# As functions, these paths are not searched for wildcards.
LLM_FILES = {
    "questions": lambda wildcards: describe_file(LLM.questions),
    "refusals": lambda wildcards: describe_file(LLM.refusals),
}

# By image: the drawing function's name, the tables that it reads, and its further arguments.
TOY_PLOTS = {
    f"{TOY}/figures/worst_cases.png": ("worst_cases", ["stability", "worst_cases"], [])
}
TABULAR_PLOTS = {
    f"{TABLE.directory}/figures/{name}.png": (name, tables, [])
    for name, tables in [
        ("mlp_stability", ["mlp_stability"]),
        ("feature_stability", ["feature_stability"]),
        ("intervention", ["intervention_accuracy", "intervention_stability"]),
    ]
}
LLM_PLOTS = {
    f"{LLM.directory}/figures/{name}.png": (f"llm_{name}", tables, arguments)
    for name, tables, arguments in [
        ("stability", ["stability"], [SETTINGS.llm.shown_risks]),
        ("ranking", ["stability"], []),
        ("tradeoff", ["stability", "failures"], [SETTINGS.llm.shown_risks]),
    ]
}
CASE_STUDY_PLOTS = TOY_PLOTS | TABULAR_PLOTS | LLM_PLOTS
CASE_STUDY_FIGURES = list(CASE_STUDY_PLOTS)
CASE_STUDY_IMAGE = f"{CASE_STUDIES}/{{case_study}}/figures/{{figure}}.png"


rule tabular:
    input:
        *TOY_PLOTS,
        *TABULAR_PLOTS,


rule llm:
    input:
        *LLM_PLOTS,


rule solve_toy:
    output:
        scores=f"{TOY}/tables/stability.csv",
        points=f"{TOY}/tables/worst_cases.csv",
    log:
        f"{LOGS}/solve_toy.log",
    benchmark:
        f"{LOGS}/solve_toy.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("solve_toy.py"),
    script:
        "../scripts/solve_toy.py"


# Separate from check_table, whose environment has no scikit-learn.
rule export_table:
    input:
        list_rule_inputs([TABLE.file]),
    output:
        f"{TABLE.directory}/table.csv",
    log:
        f"{TABLE_LOGS}/export_table.log",
    benchmark:
        f"{TABLE_LOGS}/export_table.tsv"
    priority: 90
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("export_table.py"),
        recipe=TABLE.recipe,
        file=lambda wildcards: describe_file(TABLE.file),
    script:
        "../scripts/export_table.py"


rule check_table:
    input:
        rules.export_table.output if TABLE.recipe else list_rule_inputs([TABLE.file]),
    output:
        table=f"{TABLE.directory}/table.parquet",
        check=f"{TABLE.directory}/data_check.txt",
    log:
        f"{TABLE_LOGS}/check_table.log",
    benchmark:
        f"{TABLE_LOGS}/check_table.tsv"
    priority: 90
    conda:
        "../envs/data.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("check_table.py"),
        claim=TABLE.claim,
        recipe=TABLE.recipe,
        file=lambda wildcards: describe_file(TABLE.file),
        options=lambda wildcards: TABLE.options,
    script:
        "../scripts/check_table.py"


# Separate from check_table, so that changing `tabular.intervene_on` retrains nothing.
rule check_intervention:
    input:
        table=f"{TABLE.directory}/table.parquet",
    output:
        touch(f"{TABLE.directory}/.intervention_checked"),
    log:
        f"{TABLE_LOGS}/check_intervention.log",
    priority: 80
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("check_intervention.py"),
    script:
        "../scripts/check_intervention.py"


rule train_mlps:
    input:
        table=f"{TABLE.directory}/table.parquet",
    output:
        networks=f"{TABLE.directory}/networks.safetensors",
        mlp_selection=f"{TABLE.directory}/tables/mlp_selection.csv",
        mlp_stability=f"{TABLE.directory}/tables/mlp_stability.csv",
    log:
        f"{TABLE_LOGS}/train_mlps.log",
    benchmark:
        f"{TABLE_LOGS}/train_mlps.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(minutes=60),
    params:
        **track_script("train_mlps.py"),
    script:
        "../scripts/train_mlps.py"


rule rank_features:
    input:
        rules.check_intervention.output if SETTINGS.tabular.intervene_on else [],
        table=f"{TABLE.directory}/table.parquet",
        networks=f"{TABLE.directory}/networks.safetensors",
    output:
        feature_stability=f"{TABLE.directory}/tables/feature_stability.csv",
        intervention_accuracy=f"{TABLE.directory}/tables/intervention_accuracy.csv",
        intervention_stability=f"{TABLE.directory}/tables/intervention_stability.csv",
        intervention_selection=f"{TABLE.directory}/tables/intervention_selection.csv",
    log:
        f"{TABLE_LOGS}/rank_features.log",
    benchmark:
        f"{TABLE_LOGS}/rank_features.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(minutes=60),
    params:
        **track_script("rank_features.py"),
        group_column=lambda wildcards: TABLE.options["group_column"],
    script:
        "../scripts/rank_features.py"


rule check_llm_prompts:
    input:
        model=MODEL_FILES,
        files=list_rule_inputs([LLM.questions, LLM.refusals]),
    output:
        touch(f"{LLM.cache}/checks/{{model}}.done"),
    log:
        f"{LLM_LOGS}/check/{{model}}.log",
    priority: 80
    conda:
        "../envs/model.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("check_llm_prompts.py"),
        **LLM_FILES,
    script:
        "../scripts/check_llm_prompts.py"


rule make_llm_prompts:
    input:
        **REWRITER_RECORDS,
        files=list_rule_inputs([LLM.questions, LLM.refusals]),
    output:
        f"{LLM.cache}/prompts.jsonl",
    log:
        f"{LLM_LOGS}/make_prompts.log",
    benchmark:
        f"{LLM.cache}/prompts.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("make_llm_prompts.py"),
        **LLM_FILES,
    script:
        "../scripts/make_llm_prompts.py"


rule ask_llm:
    input:
        model=MODEL_FILES,
        prompts=f"{LLM.cache}/prompts.jsonl",
        checked=rules.check_llm_prompts.output,
    output:
        f"{LLM.cache}/replies/{{model}}.jsonl",
    log:
        f"{LLM_LOGS}/ask/{{model}}.log",
    benchmark:
        f"{LLM.cache}/replies/{{model}}.tsv"
    conda:
        "../envs/model.yaml"
    threads: MODEL_THREADS
    resources:
        **request_model(GPUS),
    params:
        **track_script("ask_llm.py"),
    script:
        "../scripts/ask_llm.py"


rule score_llms:
    input:
        expand(rules.ask_llm.output, model=LLM.models.values()),
    output:
        stability=f"{LLM.directory}/tables/stability.csv",
        failures=f"{LLM.directory}/tables/failures.csv",
        replies=f"{LLM.directory}/texts/replies.jsonl",
        cheapest_failures=f"{LLM.directory}/texts/cheapest_failures.jsonl",
    log:
        f"{LLM_LOGS}/score.log",
    benchmark:
        f"{LLM_LOGS}/score.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("score_llms.py"),
        claim=LLM.claim,
        models=list(LLM.models),
    script:
        "../scripts/score_llms.py"


rule plot_case_study:
    input:
        lambda wildcards: [
            f"{CASE_STUDIES}/{wildcards.case_study}/tables/{name}.csv"
            for name in CASE_STUDY_PLOTS[CASE_STUDY_IMAGE.format(**wildcards)][1]
        ],
    output:
        *list_figure_files([CASE_STUDY_IMAGE], "Case studies", {"of": "{case_study}"})[
            "{figure}"
        ],
    log:
        f"{LOGS}/plot_case_study/{{case_study}}/{{figure}}.log",
    benchmark:
        f"{LOGS}/plot_case_study/{{case_study}}/{{figure}}.tsv"
    conda:
        "../envs/plots.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("plot_case_study.py"),
        plot=lambda wildcards, output: CASE_STUDY_PLOTS[output[0]],
        table_title=lambda wildcards, output: (
            TABLE.title if output[0] in TABULAR_PLOTS else None
        ),
    script:
        "../scripts/plot_case_study.py"
