"""Run the real workflow, from a copy of the checkout, on tiny local models."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

import tiny_models

ROOT = Path(__file__).parents[1]
_CHECKOUT = [
    "Snakefile",
    "config.yaml",
    "envs",
    "presets",
    "profiles",
    "resources",
    "rules",
    "scripts",
]


@dataclass(frozen=True)
class Project:
    checkout: Path
    directory: Path
    models: Path

    @classmethod
    def create(cls, base, **settings):
        """Paths hold a space, a quote and an accent, as users' do."""
        project = cls(base / "checkout", base / "André's project", base / "my models")
        project.checkout.mkdir()
        for name in _CHECKOUT:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, project.checkout / name)
        tiny_models.save_model(tiny_models.build_language_model(), project.models / "lm")
        tiny_models.save_model(tiny_models.build_classifier(), project.models / "judge")
        tiny_models.save_model(
            tiny_models.build_classifier(("contradiction", "neutral", "entailment")), project.models / "nli"
        )
        defaults = {
            "model": str(project.models / "lm"),
            "entailment_model": str(project.models / "nli"),
            "zero_shot_model": str(project.models / "nli"),
            "datasets": {"everyday": {"judge": str(project.models / "judge")}},
            "rewrites": {
                "pairs": 6,
                "paraphraser": str(project.models / "lm"),
                "embedder": str(project.models / "nli"),
            },
            "steering": {"tokens": 4, "test_prompts": 8, "probe_prompts": 6},
            "removal": {"ablation_pairs": 12},
        }
        project.directory.mkdir()
        (project.directory / "tiny.yaml").write_text(yaml.safe_dump(defaults | settings))
        return project

    def copy(self, base):
        """The results and Snakemake's records, with their dates."""
        return replace(self, directory=shutil.copytree(self.directory, base / "project"))

    def build_command(self, *arguments, configfiles=()):
        snakefile = ["--snakefile", str(self.checkout / "Snakefile"), "--directory", str(self.directory)]
        files = ["--configfile", *map(str, configfiles), str(self.directory / "tiny.yaml")]
        return [sys.executable, "-m", "snakemake", *snakefile, *files, "--cores", "1", *arguments]

    def run(self, *arguments, fails=False, configfiles=(), **options):
        """What the terminal showed."""
        command = self.build_command(*arguments, configfiles=configfiles)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
        assert bool(done.returncode) == fails, done.stdout[-5000:]
        return done.stdout

    def run_failing(self, *arguments, **options):
        """The one message of a failed run."""
        terminal = self.run(*arguments, fails=True, **options)
        assert "Traceback" not in terminal, terminal[-5000:]
        [message] = set(re.findall(r"^ERROR: (.*)", terminal, re.MULTILINE))
        return message

    def list_pending_rules(self, *arguments, **options):
        """The rules that a run would start."""
        return set(
            re.findall(r"^(?:local)?rule (\w+):", self.run("--dry-run", *arguments, **options), re.MULTILINE)
        )

    def read_tables(self, study="everyday/lm"):
        return {
            path.name: path.read_bytes() for path in (self.directory / "results" / study / "tables").iterdir()
        }
