"""Short hashes of what a result depends on. As a rule's parameters, they rerun it when that changes."""

import ast
import hashlib
import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*from concept_directions([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SETTING = re.compile(r"(?<!\w)_?settings\.(\w+(?:\.\w+)?)")
# These affect no result. A job imports config.py only for its type annotations.
_IGNORED_MODULES = {"config.py", "errors.py", "progress.py", "job.py"}
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_DIGEST_LENGTH = 16


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def hash_value(value: Any) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


@cache
def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def hash_file_stats(paths: list[Path]) -> str:
    """Weights are too large to read at every start. The ctime detects a copy that preserves its mtime."""
    stats = [(path.name, path.stat()) for path in paths]
    return hash_value([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])


def analyze_code(script: Path, cache_directory: Path) -> tuple[str, set[str]]:
    """The hash of `script` and of our modules that it imports, and the paths of the settings that they read."""
    summaries = [_summarize_module(module, cache_directory) for module in find_used_modules(script)]
    return hash_value(sorted(digest for digest, *_ in summaries)), {
        path for _, *paths in summaries for path in paths
    }


def normalize_source(source: bytes) -> str:
    """The syntax tree as text, without comments or docstrings. `ast.dump` would differ between Python versions."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    return ast.unparse(tree)


def find_used_modules(script: Path) -> set[Path]:
    found, pending = set(), [script]
    while pending:
        if (module := pending.pop()) not in found and module.name not in _IGNORED_MODULES:
            found.add(module)
            pending += _find_imports(module)
    return found


@cache
def _summarize_module(module: Path, cache_directory: Path) -> list[str]:
    """The hash, followed by the settings. Cached on disk, because parsing every module would slow each start."""
    source = module.read_bytes()
    cache_file = cache_directory / f"{hash_bytes(source)}.json"
    with suppress(FileNotFoundError, ValueError):  # incomplete during a concurrent write
        return json.loads(cache_file.read_text())
    code = normalize_source(source)
    summary = [hash_bytes(code.encode()), *_SETTING.findall(code)]
    with suppress(OSError):  # a dry run needs no write access
        cache_directory.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(json.dumps(summary))
    return summary


@cache
def _find_imports(module: Path) -> list[Path]:
    imported = []
    for dotted_name, names in _IMPORT.findall(module.read_text(encoding="utf-8")):
        parent = _PACKAGE.joinpath(*dotted_name.split("."))
        submodules = [parent / f"{name}.py" for name in re.findall(r"\w+", names)]
        imported += [path for path in (parent.with_suffix(".py"), *submodules) if path.is_file()]
    return imported
