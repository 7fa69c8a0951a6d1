"""Small JSON files passed between jobs."""

import json
from pathlib import Path
from typing import Any

from concept_directions.errors import DamagedFileError


def save_json(value: Any, path: str | Path) -> None:
    Path(path).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def load_json(path: str | Path) -> Any:
    try:
        return json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError as error:
        raise DamagedFileError(path) from error
