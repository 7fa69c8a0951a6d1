# ./run --profile profiles/slurm. docs/clusters.md shows how to add your account and partitions.
executor: slurm
jobs: 100
cores: 16 # the most that one job asks for
local-cores: 2 # for downloads and reports, on the login node
retries: 2 # each with twice the memory and time
keep-going: true
latency-wait: 60 # network file systems show new files late
precommand: export HF_HUB_OFFLINE=1
slurm-pass-command-as-script: true # `sbatch --wrap` would expand a $ in a path

# Each job gets GPUs of its own, so they need not take turns. This also makes `gpus: auto` mean 1.
set-resource-scopes:
  gpu_jobs: local

# Jobs of a few seconds share a place in the queue. No path may leave a group and come back to it.
groups:
  make_pairs: prepare
  check_judge: prepare
  plan_study: prepare
  plan_steering: prepare
  plot_classification: report
  plot_steering: report
  plot_removal: report
  plot_scrubbing: report
  plot_stability: report
  solve_toy: case_study_figures
  export_table: table
  check_table: table
  score_llms: case_study_figures
  plot_case_study: case_study_figures

# Also where the jobs do not depend on each other.
group-components:
  prepare: 4
  report: 5
