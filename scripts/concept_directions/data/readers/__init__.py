"""File formats and record shapes."""
