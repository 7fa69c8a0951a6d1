import os

# The tests run side by side, on inputs too small for threads to help.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
# Workflow jobs are subprocesses, which pytest's `filterwarnings` does not reach.
os.environ["PYTHONWARNINGS"] = (
    "error::DeprecationWarning,error::FutureWarning,ignore:type builtins.:DeprecationWarning"
)
