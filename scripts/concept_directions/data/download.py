"""Atomic downloads of public data, verified by checksum."""

import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from stat import S_ISLNK
from typing import IO

import pooch

from concept_directions.errors import UserError

TIMEOUT_SECONDS = 30


def download_files(items: Sequence[Mapping], output_directory: Path) -> None:
    """Fetch every item into `output_directory`.

    An item has `url`, `sha256` (None where no checksum is known), and either `name`, the path to save it
    under, or `members`, which maps members of a tar or zip archive to the paths to save them under.
    """
    output_directory = Path(output_directory)
    targets = [target for item in items for target in _get_target_paths(item)]
    for target in targets:
        if output_directory.resolve() not in (output_directory / target).resolve().parents:
            raise UserError(f"The download's path '{target}' is not inside {output_directory}.")

    # Staging on the same file system makes the final moves atomic.
    existing = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    with tempfile.TemporaryDirectory(dir=existing, prefix=".download-") as staging:
        staged = {target: Path(staging) / f"file-{index}" for index, target in enumerate(targets)}
        for index, item in enumerate(items):
            with _explain_failure(item):
                fetched = Path(staging) / f"item-{index}"
                _fetch_item(item, fetched)
                if item.get("members"):
                    for member, target in item["members"].items():
                        with _open_member(fetched, member) as source, staged[target].open("wb") as sink:
                            shutil.copyfileobj(source, sink)
                else:
                    # A copy, since pooch's temporary files are readable by their owner alone.
                    shutil.copyfile(fetched, staged[item["name"]])
        for target, source_path in staged.items():
            (output_directory / target).parent.mkdir(parents=True, exist_ok=True)
            source_path.replace(output_directory / target)


def _get_target_paths(item: Mapping) -> list[str]:
    if bool(item.get("name")) == bool(item.get("members")):
        raise UserError(f"The download of {item['url']} needs either `name` or `members`.")
    return list(item["members"].values()) if item.get("members") else [item["name"]]


@contextmanager
def _explain_failure(item: Mapping) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Could not download {item['url']}: {_describe_error(error)}. Try again, or fetch it another way, put "
            f"{', '.join(_get_target_paths(item))} in a directory, and set `--config data_dir=DIRECTORY`."
        ) from error


def _describe_error(error: Exception) -> str:
    """A short description of the HTTP library's nested exceptions."""
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    causes = {
        "does not match the known hash": "its checksum is not the expected one",
        "timed out": f"no answer for {TIMEOUT_SECONDS} seconds",
        "Connection broken": "the transfer was cut off",
        "ended prematurely": "the transfer was cut off",
        "SSLError": "the server's certificate could not be verified",
        "Max retries exceeded": "the server could not be reached",
    }
    return next((cause for substring, cause in causes.items() if substring in str(error)), str(error))


def _fetch_item(item: Mapping, destination: Path) -> None:
    pooch.get_logger().setLevel(logging.WARNING)  # its log messages name our temporary files
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS, chunk_size=1 << 16)
    pooch.retrieve(
        item["url"], item.get("sha256"), destination.name, destination.parent, downloader=downloader
    )


@contextmanager
def _open_member(archive: Path, name: str) -> Iterator[IO[bytes]]:
    """One regular file's bytes. Paths in the archive are only ever compared, never written to."""
    member_path = PurePosixPath(name)
    missing_error = ValueError(f"the archive has no regular file {name} (links are refused)")
    # Test for tar first: is_zipfile accepts a tar whose last member is a zip file.
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            member = next((member for member in tar if PurePosixPath(member.name) == member_path), None)
            if member is None or not member.isfile() or (source := tar.extractfile(member)) is None:
                raise missing_error
            yield source
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            entry = next(
                (entry for entry in zipped.infolist() if PurePosixPath(entry.filename) == member_path), None
            )
            if entry is None or entry.is_dir() or S_ISLNK(entry.external_attr >> 16):
                raise missing_error
            with zipped.open(entry) as source:
                yield source
    else:
        raise ValueError("it is not a whole tar or zip archive")
