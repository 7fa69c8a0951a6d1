"""List the results that belong in the index, and check whether the index is current."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

INDEX = "index.html"
SUMMARY = "summary.json"
STALE_MARKER = "STALE.txt"
_HEAD_BYTE_COUNT = 2048


@dataclass(frozen=True)
class Listing:
    """Paths relative to the results directory."""

    studies: list[Path]
    comparison_figures: list[Path]
    case_study_figures: list[Path]
    stale_directories: list[Path]

    @classmethod
    def scan(cls, results_directory: Path) -> "Listing":
        def find_paths(pattern: str) -> list[Path]:
            return sorted(path.relative_to(results_directory) for path in results_directory.glob(pattern))

        reports = find_paths("[!_]*/*/report.html")
        markers = find_paths(f"*/*/{STALE_MARKER}") + find_paths(f"case_studies/*/*/{STALE_MARKER}")
        return cls(
            studies=[
                path.parent for path in reports if (results_directory / path.parent / SUMMARY).is_file()
            ],
            comparison_figures=find_paths("_comparisons/*/**/*.png"),
            case_study_figures=find_paths("case_studies/*/**/*.png"),
            stale_directories=[path.parent for path in markers],
        )

    @property
    def paths(self) -> list[Path]:
        return [*self.studies, *self.comparison_figures, *self.case_study_figures]

    @property
    def fingerprint(self) -> str:
        """Hash of the listed paths, stored in the index's <head>."""
        return sha256(
            repr([path.as_posix() for path in (*self.paths, *self.stale_directories)]).encode()
        ).hexdigest()


def get_result_directory(artifact: Path) -> Path:
    """The directory of the study, comparison or case study that `artifact` belongs to."""
    is_figure = artifact.suffix == ".png" and artifact.parent.name == "figures"
    return artifact.parents[1] if is_figure else artifact.parent


def is_marked_stale(artifacts: list[str]) -> bool:
    return any((get_result_directory(Path(path)) / STALE_MARKER).exists() for path in artifacts)


def is_indexed(results_directory: Path) -> bool:
    listing = Listing.scan(results_directory)
    if not (results_directory / INDEX).is_file():
        return not listing.paths
    with (results_directory / INDEX).open("rb") as index_file:
        return listing.fingerprint.encode() in index_file.read(_HEAD_BYTE_COUNT)
