"""Which rule runs which script in which environment, and what that script imports."""

import ast
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from concept_directions.workflow import fingerprints

ROOT = Path(__file__).parents[2]
_LIBRARY = ROOT / "scripts/concept_directions"
# These rules get their names in a loop.
_STUDY_PLOT_RULES = [
    f"plot_{group}" for group in ("classification", "steering", "removal", "scrubbing", "stability")
]


@dataclass(frozen=True)
class Rule:
    name: str
    environment: str
    script: Path
    local: bool

    @property
    def third_party_modules(self):
        return set().union(*map(_list_third_party_modules, _list_executed_files(self.script)))


def list_rules():
    """All that run a script."""
    found = {}
    for file in sorted(ROOT.glob("rules/*.smk")):
        for name, body in re.findall(
            r"^ *rule ?(\w*):(.*?)(?=^ *rule[ :]|\Z)", file.read_text(), re.M | re.S
        ):
            if script := re.search(r'script:\s+"(.+)"', body):
                [environment] = re.findall(r'conda:\s+"\.\./envs/(\w+)\.yaml"', body)
                path = (file.parent / script[1]).resolve()
                for each in [name] if name else _STUDY_PLOT_RULES:
                    found[each] = Rule(each, environment, path, "localrule: True" in body)
    return found


def list_top_level_imports(script):
    """The script's import statements, as code."""
    return [
        ast.unparse(node)
        for node in _parse_file(script).body
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def _list_executed_files(script):
    files = fingerprints.find_used_modules(script)
    # Fingerprints leave out the progress bar, which changes no result but needs a package.
    shows_progress = any("concept_directions.progress" in _list_imports(file) for file in files)
    return files | ({_LIBRARY / "progress.py"} if shows_progress else set())


def _list_third_party_modules(file):
    packages = {module.partition(".")[0] for module in _list_imports(file)}
    return packages - sys.stdlib_module_names - {"concept_directions"}


def _list_imports(file):
    nodes = list(ast.walk(_parse_file(file)))
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


@cache
def _parse_file(file):
    return ast.parse(file.read_text(encoding="utf-8"))
