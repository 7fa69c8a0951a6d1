"""What the Snakefile and the entry scripts need: settings, names, logs."""
