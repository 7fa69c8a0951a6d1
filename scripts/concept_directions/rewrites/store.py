"""The stored form of a data set's rewrites. Reading it needs no model code.

Columns: pair (a row number in pairs.parquet), side (positive or negative), kind, text and cost. Each side
of each pair has one row of kind `original`, at cost 0. The other kinds are typo, case, punctuation, word,
paraphrase and user.
"""

from concept_directions.storage.parquet_files import ParquetFormat

_FORMAT = ParquetFormat("rewrites", "1", target="stability")
save_rewrites, load_rewrites = _FORMAT.save, _FORMAT.load
