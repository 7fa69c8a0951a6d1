from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/directions.smk"
include: "rules/reading.smk"
include: "rules/steering.smk"
include: "rules/removal.smk"
include: "rules/stability.smk"
include: "rules/case_studies.smk"
include: "rules/reporting.smk"


# Snakemake ignores a default target in an included file.
rule all:
    default_target: True
    input:
        DIRECTIONS_PAGES,
        CASE_STUDY_PAGES,


onstart:
    METADATA_BACKUP.save_records()
    STALENESS.start_run(list_job_files())


onsuccess:
    STALENESS.finish_run(list_job_files())


onerror:
    show_errors()
    METADATA_BACKUP.restore_deleted_records()
    STALENESS.finish_run(list_job_files())
