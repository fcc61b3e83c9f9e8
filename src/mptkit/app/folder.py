"""A session's files, which last as long as it does."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import mptkit as mk


class Folder:
    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="mptkit-", ignore_cleanup_errors=True)
        spellings = (re.escape(own) for own in (self._root.name, escape(self._root.name)))
        self._prefix = re.compile(rf"(?:{'|'.join(spellings)})[/\\]\w+[/\\]")

    def kept(self, uploads: Sequence[Any] | None) -> list[str]:
        """The paths of uploaded files, under their own names, which messages and scripts then give."""
        place, paths = self._place(), []
        for upload in uploads or ():
            name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", upload["name"]).strip(". ")[-200:] or "file"
            paths.append(str(shutil.copyfile(upload["datapath"], place / name)))
        return paths

    def written(self, what: Any, name: str, **requests: Any) -> bytes:
        path = self._place() / name
        mk.write(what, path, **requests)
        return self.hidden(path.read_text("utf-8")).encode()

    def hidden(self, text: str) -> str:
        """With files' names in place of their paths."""
        return self._prefix.sub("", text)

    def close(self) -> None:
        self._root.cleanup()

    def _place(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root.name))
