"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cslmodel._errors import ModelingError

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ModelingError(f"A path is text or a pathlib.Path, and not empty, but got {path!r:.80}.")
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on disk."""
    target = Path(os.path.realpath(as_path(path)))
    if target.exists() and not target.is_file():
        raise ModelingError(f"{os.fspath(path)!r} is a folder or a device. Give the path of a file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
