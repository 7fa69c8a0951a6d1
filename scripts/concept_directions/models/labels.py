"""Find a classifier's class by name, since models order their classes differently."""

from collections.abc import Mapping
from typing import Any

from concept_directions.errors import UserError


def find_label_index(labels: Mapping[Any, str], label: str, model_name: str) -> int:
    for index, name in labels.items():
        if name.casefold() == label.casefold():
            return int(index)
    raise UserError(
        f"{model_name} has no label {label!r}. Its labels are: {', '.join(labels.values()) or 'none'}."
    )
