"""Input size limits. Larger input is rejected early; below the limits, time and memory grow linearly."""

from pathlib import Path

from concept_directions.errors import UserError

MAX_FILE_BYTES = 250_000_000
MAX_UNPACKED_BYTES = 1_000_000_000  # xlsx and Parquet are compressed
MAX_ROWS = 500_000
MAX_LINES = 20 * MAX_ROWS  # a text in a CSV file may have several
MAX_CELLS = 25_000_000
MAX_TEXT_CHARACTERS = 100_000
MAX_PAIRS = 500_000
MAX_SPLITS = 50
MAX_ENVIRONMENTS = 50
MIN_PAIRS_PER_ENVIRONMENT = 10
MIN_PAIRS_PER_SPLIT = 4


def enforce_limit(limit: int, amount: int, unit: str, path: Path) -> None:
    if amount > limit:
        raise UserError(f"{path} has more than {limit:,} {unit}, which is the limit. Use a sample of it.")
