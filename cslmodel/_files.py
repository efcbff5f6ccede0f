"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ._errors import ModelingError

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ModelingError(f"A path is text or a pathlib.Path, and not empty, but got {path!r:.80}.")
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: PathLike, *, sole_writer: bool = False) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` once it is complete and on disk.

    A sole writer always drafts under one name, and so clears away what a killed process left there.
    """
    target = Path(os.path.realpath(as_path(path)))
    if target.exists() and not target.is_file():
        raise ModelingError(f"{os.fspath(path)!r} is a folder or a device. Give the path of a file.")
    draft = target.with_name(f"{target.name if sole_writer else '.' + uuid.uuid4().hex}.partial")
    try:
        draft.unlink(missing_ok=True)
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
