"""The text of a file."""

from pathlib import Path

import charset_normalizer

from mptkit.errors import InputError
from mptkit.model.names import composed


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {(error.strerror or str(error)).lower()}") from None
    text = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path} is not a text file; save it as CSV or plain text, in UTF-8")
    return composed(str(text))
