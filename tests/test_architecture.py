"""Data flows one way, and the imports keep it so. CONTRIBUTING.md shows the same order."""

import ast
import re

import pytest

from concept_directions.workflow.fingerprints import find_used_modules
from workflow_runs import ROOT

PACKAGE = ROOT / "scripts/concept_directions"
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")
SHARED_MODULES = ["errors", "progress", "parallel", "conversations", "cli", "config"]
TABLE_READERS = ("storage", "evaluation.selection", "evaluation.stability.risks")


def read_import_order():
    """From the first column of the architecture diagram."""
    diagram = re.search(
        r"^scripts/concept_directions/\n(.*?)^```", (ROOT / "CONTRIBUTING.md").read_text(), re.M | re.S
    )
    return [
        *SHARED_MODULES,
        *(name for name in re.findall(r"^  (\w+)", diagram[1], re.M) if name not in SHARED_MODULES),
    ]


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_internal_imports(path):
    prefix = "concept_directions."
    return [name.removeprefix(prefix) for name in list_imports(path) if name.startswith(prefix)]


def get_component(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_the_diagram_lists_every_component_and_each_imports_only_earlier_ones():
    order = read_import_order()
    assert set(order) == set(map(get_component, MODULES))
    assert not [
        (path.name, name)
        for path in MODULES
        for name in list_internal_imports(path)
        if order.index(name.partition(".")[0]) > order.index(get_component(path))
    ]


@pytest.mark.parametrize(("package", "allowed"), [("solver", ("statistics",)), ("reporting", TABLE_READERS)])
def test_the_solver_knows_no_models_and_reporting_knows_only_tables(package, allowed):
    names = {name for path in (PACKAGE / package).rglob("*.py") for name in list_internal_imports(path)}
    assert not {name for name in names if not name.startswith((package, *allowed, *SHARED_MODULES))}


def test_only_models_imports_torch_or_the_optimized_backend():
    outside = [
        path for path in [*MODULES, *ROOT.glob("scripts/*.py")] if PACKAGE / "models" not in path.parents
    ]
    forbidden = ("torch", "concept_directions.models.optimized", "concept_directions.models.reference")
    assert not [
        (path.name, name) for path in outside for name in list_imports(path) if name.startswith(forbidden)
    ]


def test_only_the_command_imports_snakemake():
    importers = [
        path.name for path in MODULES if any(name.startswith("snakemake") for name in list_imports(path))
    ]
    assert importers == ["cli.py"]


def test_every_script_has_a_rule_and_every_module_is_used():
    rules = [*ROOT.glob("rules/*.smk")]
    scripts = {name for rule in rules for name in re.findall(r'"\.\./scripts/(\w+\.py)"', rule.read_text())}
    assert scripts == {path.name for path in ROOT.glob("scripts/*.py")}
    used = set().union(*map(find_used_modules, [*rules, *ROOT.glob("scripts/*.py"), PACKAGE / "__init__.py"]))
    unused = {path.name for path in MODULES if path not in used}
    assert unused <= {"__init__.py", "config.py", "errors.py", "job.py", "progress.py"}


def test_every_rule_tracks_its_own_script():
    for file in ROOT.glob("rules/*.smk"):
        for rule in re.split(r"\n\s*rule \w*:", file.read_text())[1:]:
            for script in re.findall(r'"\.\./scripts/(\w+\.py)"', rule):
                # A download depends on its address and checksum, not on the code that fetched it.
                assert f'track_script("{script}"' in rule or script in ("download_data.py", "fetch_model.py")
