"""Put the workflow inside the wheel, beside the library."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PATTERNS = [
    "Snakefile",
    "config.yaml",
    "scripts/*.py",
    "envs/*.yaml",
    "presets",
    "profiles",
    "resources",
    "rules",
]


class WorkflowFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # a checkout runs the workflow in place
            for path in (path for pattern in _PATTERNS for path in Path(self.root).glob(pattern)):
                build_data["force_include"][str(path)] = (
                    f"concept_directions/_workflow/{path.relative_to(self.root)}"
                )
