"""Versioned Parquet, safetensors, CSV and JSON files."""
