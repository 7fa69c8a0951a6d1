"""Figures encoded as data URLs for embedding in HTML."""

import struct
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class EmbeddedImage:
    name: str
    source: str
    width: int
    height: int
    caption: str

    @classmethod
    def load(cls, path: Path) -> "EmbeddedImage":
        """Load the PNG at `path` and the TXT caption with the same stem."""
        image, caption_path = path.read_bytes(), path.with_suffix(".txt")
        # Padded, because a concurrent job may not have written the header yet.
        width, height = struct.unpack(">II", image[16:24].ljust(8, b"\0"))
        caption = caption_path.read_text(encoding="utf-8", errors="replace") if caption_path.is_file() else ""
        source = "data:image/png;base64," + b64encode(image).decode()
        return cls(path.stem, source, width, height, caption.strip())
