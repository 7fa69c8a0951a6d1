"""Prompts and trials between jobs."""

from concept_directions.storage.parquet_files import ParquetFormat

_FORMAT = ParquetFormat("steering", "1", target="steering")
save_steering, load_steering = _FORMAT.save, _FORMAT.load
