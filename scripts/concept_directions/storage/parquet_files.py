"""Parquet files that carry their format's version and checksums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from concept_directions.errors import UserError

_ROW_GROUP_SIZE = 2**14


@dataclass(frozen=True)
class ParquetFormat:
    name: str
    version: str
    target: str  # the workflow's target that creates such a file
    # For each older version, the conversion of its table to the current one.
    upgrades: Mapping[str, Callable[[pd.DataFrame], pd.DataFrame]] = field(default_factory=dict)

    @property
    def _metadata_key(self) -> bytes:
        return f"concept_directions.{self.name}_format".encode()

    def save(self, dataframe: pd.DataFrame, path: Path | str) -> None:
        table = pa.Table.from_pandas(dataframe, preserve_index=False)
        pq.write_table(
            table.replace_schema_metadata({self._metadata_key: self.version}),
            path,
            row_group_size=_ROW_GROUP_SIZE,
            write_page_checksum=True,
        )

    def load(self, path: Path | str, rows: range | None = None) -> pd.DataFrame:
        """Raises UserError for a damaged file or an unknown version. Reads only the row groups that hold `rows`."""
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                table = file.read() if rows is None else _read_rows(file, rows)
        except FileNotFoundError:
            raise UserError(f"{path} does not exist. Run the `{self.target}` target to make it.") from None
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is cut off or damaged. Delete it and run again.") from error
        version = (table.schema.metadata or {}).get(self._metadata_key, b"none").decode()
        if version in self.upgrades:
            return self.upgrades[version](table.to_pandas())
        if version != self.version:
            raise UserError(
                f"{path} has format version {version}, but this release reads version {self.version}. "
                "Upgrade concept-directions, or delete the file and run again."
            )
        return table.to_pandas()


def _read_rows(file: pq.ParquetFile, rows: range) -> pa.Table:
    group_size = file.metadata.row_group(0).num_rows
    groups = range(rows.start // group_size, -(-rows.stop // group_size))
    return file.read_row_groups(groups).slice(rows.start % group_size, len(rows))
