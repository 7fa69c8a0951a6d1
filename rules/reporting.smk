# The recommendations, the figures, the report of each study, the index, and the targets that request them.

import atexit

from concept_directions.reporting.catalog import FIGURES_BY_TARGET, TABLES_BY_TARGET
from concept_directions.reporting.provenance import list_applied_settings
from concept_directions.workflow.staleness import StalenessTracker

STALENESS = StalenessTracker()
STUDY_LABELS = {"data set": "{dataset}", "model": "{model}"}
FIGURES = {
    target: [f"{STUDY}/figures/{name}.png" for name in names]
    for target, names in FIGURES_BY_TARGET.items()
}
REPORT, SUMMARY = f"{STUDY}/report.html", f"{STUDY}/{listing.SUMMARY}"
REPORT_RECORD = f"{CACHE}/report_targets.json"
# What the report reads for each target, besides the figures and their tables.
REPORT_INPUTS = {
    "classification": list_tables(
        "reading_verdict", "controls", "monitoring", "environment_transfer"
    )
    + list_texts("reading"),
    "steering": list_texts("steering", "dose_response"),
    "scrubbing": list_tables("scrubbing_effects") + list_texts("scrubbing"),
    "stability": list_texts("leaned_on_pairs")
    + require_text_cost(
        list_tables("rewrite_accuracy") + list_texts("flipping_rewrites")
    ),
    "directions": list_tables("recommendations", "steering_capability"),
}
# Named after what it compares, so that another call's comparison is kept.
COMPARISON = (
    f"results/_comparisons/{fingerprints.hash_value([list(DATASETS), MODELS])[:6]}"
)
COMPARISON_TABLES = [
    f"{COMPARISON}/tables/{name}.csv" for name in ("depth", "transfer")
]
COMPARISON_FIGURES = [
    f"{COMPARISON}/figures/{name}.png"
    for name in ["depth", *["transfer"] * (len(DATASETS) > 1)]
]
STUDY_RESULTS = expand_studies(REPORT, SUMMARY) + COMPARISON_FIGURES * (
    len(DATASETS) * len(MODELS) > 1
)

# If index.html were an output, it would need the jobs of every target, or rerun whenever the target changed.
# So each call has a stamp instead, whose job rewrites the index from everything in results/.
INDEX_STAMP = "results/_index/{call}.done"
INDEXED = {
    INDEX_STAMP.format(call=fingerprints.hash_value(paths)): paths
    for paths in (STUDY_RESULTS, CASE_STUDY_FIGURES)
}
# A stamp that cannot exist yet forces a job, which updates an outdated index and the marks of stale results.
REPAIR_STAMP = INDEX_STAMP.format(call=f"repair-{START_TIME:.3f}")
IS_INDEXED = listing.is_indexed(Path("results"))
DIRECTIONS_PAGES, CASE_STUDY_PAGES = (
    [
        *paths,
        stamp,
        *[REPAIR_STAMP] * (listing.is_marked_stale(paths) or not IS_INDEXED),
    ]
    for stamp, paths in INDEXED.items()
)
# Not in `onsuccess`, which precedes Snakemake's last line and is skipped when there is nothing to do.
atexit.register(show_verdicts, Path.cwd())


rule pairs:
    input:
        expand(PAIRS, dataset=DATASETS),


rule directions:
    input:
        expand_studies(*list_tables("recommendations")),
        DIRECTIONS_PAGES,


rule case_studies:
    input:
        CASE_STUDY_PAGES,


for target in FIGURES:

    rule:
        name:
            target
        input:
            expand_studies(*FIGURES[target]),
            require_target(target, DIRECTIONS_PAGES),

    rule:
        name:
            f"plot_{target}"
        input:
            list_tables(*TABLES_BY_TARGET[target]),
        output:
            **list_figure_files(FIGURES[target], target.capitalize(), STUDY_LABELS),
        log:
            f"{STUDY_LOGS}/plot_{target}.log",
        benchmark:
            f"{STUDY_LOGS}/plot_{target}.tsv"
        conda:
            "../envs/plots.yaml"
        threads: 1
        resources:
            **request_light(),
        params:
            **track_script("plot_figures.py"),
        script:
            "../scripts/plot_figures.py"


rule recommend_directions:
    input:
        list_tables("reading_verdict", "controls", "steering", "steering_baselines"),
        list_tables("dose_response", "removal", "scrubbing_layers", "scrubbing_effects"),
        **FITTED_STUDY,
        erasers=f"{CACHE}/erasers.safetensors",
    output:
        report(
            *list_tables("recommendations"),
            category="Recommendations",
            labels=STUDY_LABELS,
        ),
        erasers=f"{STUDY}/erasers.safetensors",
        vectors=f"{STUDY}/recommended.safetensors",
        control_vector=f"{STUDY}/recommended.gguf",
    log:
        f"{STUDY_LOGS}/recommend_directions.log",
    benchmark:
        f"{STUDY_LOGS}/recommend_directions.tsv"
    conda:
        "../envs/analysis.yaml"
    threads: ANALYSIS_THREADS
    resources:
        **request_analysis(),
    params:
        **track_script("recommend_directions.py"),
    script:
        "../scripts/recommend_directions.py"


rule compare_studies:
    input:
        expand_studies(*FITTED_STUDY.values(), *list_tables("classification")),
    output:
        COMPARISON_TABLES,
    log:
        f"{LOGS}/compare_studies.log",
    conda:
        "../envs/analysis.yaml"
    threads: 1
    resources:
        **request_analysis(),
    params:
        **track_script("compare_studies.py"),
        studies=format_study_paths(
            **FITTED_STUDY, classification=list_tables("classification")[0]
        ),
    script:
        "../scripts/compare_studies.py"


rule plot_comparison:
    input:
        COMPARISON_TABLES,
    output:
        **list_figure_files(COMPARISON_FIGURES, "Comparison", {}),
    log:
        f"{LOGS}/plot_comparison.log",
    conda:
        "../envs/plots.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("plot_figures.py"),
    script:
        "../scripts/plot_figures.py"


rule write_report:
    input:
        unpack(list_report_inputs),
        **FITTED_STUDY,
        **STUDY_MODEL,
        check=f"{DATASET}/data_check.json",
    output:
        record=REPORT_RECORD,
        page=report(REPORT, category="Reports", labels=STUDY_LABELS),
        summary=SUMMARY,
        provenance=f"{STUDY}/provenance.json",
    log:
        f"{STUDY_LOGS}/write_report.log",
    benchmark:
        f"{STUDY_LOGS}/write_report.tsv"
    localrule: True  # a cluster's job would not know which targets were requested
    conda:
        "../envs/plots.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("write_report.py"),
        templates=TEMPLATE_HASHES,
        record=lambda wildcards: describe_report(wildcards.dataset, wildcards.model),
        roles=["model", "judge", *REWRITER_RECORDS],
        dataset=lambda wildcards: DATASETS[wildcards.dataset].title,
        applied=lambda wildcards: list_applied_settings(
            DATASETS[wildcards.dataset].settings, DATASETS[wildcards.dataset].credit
        ),
    script:
        "../scripts/write_report.py"


rule write_index:
    input:
        lambda wildcards: INDEXED.get(INDEX_STAMP.format(call=wildcards.call), []),
    output:
        touch(INDEX_STAMP),
    log:
        f"{LOGS}/write_index/{{call}}.log",
    localrule: True
    conda:
        "../envs/plots.yaml"
    threads: 1
    resources:
        **request_light(),
    params:
        **track_script("write_index.py"),
        templates=TEMPLATE_HASHES,
    script:
        "../scripts/write_index.py"
