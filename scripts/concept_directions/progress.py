"""Progress bars that also suit a log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def show_progress(label: str, items: Iterable[Any] | None = None, *, total: int | None = None) -> tqdm:
    """A bar that appears only once the work has proved slow."""
    interval = 0.5 if sys.stderr.isatty() else 15.0
    return tqdm(items, desc=label, total=total, delay=2.0, mininterval=interval, maxinterval=60.0)
