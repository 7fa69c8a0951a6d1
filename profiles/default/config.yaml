# Snakemake loads this by itself.
resources:
  gpu_jobs: 1 # GPU jobs run one at a time
rerun-incomplete: true
# Without `code`, which compares mtimes: each rule has a hash of its code among its params.
rerun-triggers: [mtime, params, input, software-env]
scheduler: greedy # the default starts a solver before every job
