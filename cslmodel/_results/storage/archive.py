"""The container: an uncompressed zip of one JSON document and `.npy` arrays.

Nothing is compressed, so no member can be larger than the file, whatever size it declares.
"""

import contextlib
import io
import json
import math
import os
import re
import shutil
import struct
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import Damage, Refusal

#: Limits far above any real solution, so that a damaged file is refused before it fills memory.
MAX_FILE_BYTES = 32 << 30
MAX_DOCUMENT_BYTES = 64 << 20
MAX_ARRAYS = 100_000
#: Room for the names and sizes of that many members.
_MAX_LISTING_BYTES = 10 << 20

DOCUMENT = "solution.json"
_NPY_MAGIC = b"\x93NUMPY\x01\x00"
_NPY_HEADER = re.compile(
    rb"\{'descr': '(\|[biu]1|<[iuf][248]|<c8|<c16)', 'fortran_order': (True|False), "
    rb"'shape': \(((?:\d{1,12},? ?){0,32}+)\), \} *\n"
)
#: Members are copied a megabyte at a time, so that reading one never holds it twice.
_CHUNK = 1 << 20


def limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise Refusal(f"is too large: it has {count:,} {what}, and the most is {most:,}.")


def write(file: BinaryIO, document: Any, arrays: Sequence[Array]) -> None:
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode("ascii")
    limit(len(text), MAX_DOCUMENT_BYTES, "bytes of JSON")
    limit(len(arrays), MAX_ARRAYS, "arrays")
    # A default ZipInfo has a fixed date, so one solution always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_entry(DOCUMENT, len(text)), text)
        for index, array in enumerate(arrays):
            with archive.open(_entry(f"arrays/{index}.npy", array.nbytes), "w") as member:
                fortran = array.flags.f_contiguous and not array.flags.c_contiguous
                values = np.ravel(array, "F" if fortran else "C").astype(
                    array.dtype.newbyteorder("<"), copy=False
                )
                member.write(_npy_header(values.dtype, fortran, array.shape))
                member.write(values.view(np.uint8).data)
    limit(file.tell(), MAX_FILE_BYTES, "bytes")


def _entry(name: str, size: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.file_size, entry.external_attr = size, 0o644 << 16
    return entry


def _npy_header(dtype: np.dtype[Any], fortran: bool, shape: tuple[int, ...]) -> bytes:
    """Write the header ourselves, so that the format does not follow NumPy's choices of layout."""
    text = f"{{'descr': '{dtype.str}', 'fortran_order': {fortran}, 'shape': {shape}, }}"
    padded = text + " " * (-(len(text) + 11) % 64) + "\n"
    return _NPY_MAGIC + len(padded).to_bytes(2, "little") + padded.encode("ascii")


@contextlib.contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, OverflowError, struct.error):
        raise Refusal("is cut short or damaged. Copy or save it again.") from None


class _Guarded(io.BufferedReader):
    """zipfile reads and parses the whole list of members at once, before their number can be checked."""

    def read(self, size: int | None = -1, /) -> bytes:
        limit(size or 0, _MAX_LISTING_BYTES, "bytes in its list of members")
        return super().read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_SET and not 0 <= offset <= MAX_FILE_BYTES:
            raise zipfile.BadZipFile
        return super().seek(offset, whence)


class Archive:
    """An open file whose members have passed the limits."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        members = archive.infolist()
        self._archive = archive
        self._unread = {member.filename: member for member in members}
        if DOCUMENT not in self._unread:
            raise Refusal(f"is not a saved solution: it is a zip file without {DOCUMENT}.")
        limit(len(members) - 1, MAX_ARRAYS, "arrays")
        limit(self._unread[DOCUMENT].file_size, MAX_DOCUMENT_BYTES, "bytes of JSON")
        if any(member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1 for member in members):
            raise Refusal(
                "has compressed or encrypted members, which save never writes. Use the original file."
            )
        if len(self._unread) < len(members) or sum(member.file_size for member in members) > size:
            raise Damage("its members overlap, or claim more bytes than it has")

    @_unzipping()
    def document(self) -> Any:
        text = io.BytesIO()
        with self._archive.open(self._take(DOCUMENT)) as member:
            shutil.copyfileobj(member, text, _CHUNK)
        try:
            return json.loads(text.getvalue().decode(), parse_constant=_not_json)
        except (ValueError, RecursionError):
            raise Damage(f"{DOCUMENT} is not JSON") from None

    @_unzipping()
    def array(self, index: int) -> Array:
        entry = self._take(f"arrays/{index}.npy")
        with self._archive.open(entry) as member:
            lead = member.read(10)
            header = _NPY_HEADER.fullmatch(member.read(int.from_bytes(lead[8:], "little")))
            if lead[:8] != _NPY_MAGIC or header is None:
                raise Damage(f"{entry.filename} is not an array of plain numbers")
            dtype, shape = np.dtype(header[1].decode()), [int(n) for n in re.findall(rb"\d+", header[3])]
            size = math.prod(shape) * dtype.itemsize
            if size != entry.file_size - member.tell():
                raise Damage(f"{entry.filename} declares the shape {tuple(shape)}, but has another size")
            content = np.empty(size, np.uint8)
            for start in range(0, size, _CHUNK):
                part = content[start : start + _CHUNK]
                part[:] = np.frombuffer(member.read(len(part)), np.uint8).reshape(len(part))
        values = content.view(dtype).astype(dtype.newbyteorder("="), copy=False)
        return values.reshape(shape, order="F" if header[2] == b"True" else "C")

    def _take(self, name: str) -> zipfile.ZipInfo:
        """Hand each member out once, so that a small file cannot fill memory by naming one many times."""
        if name not in self._unread:
            raise Damage(f"{name} is missing, or is used twice")
        return self._unread.pop(name)


def _not_json(word: str) -> NoReturn:
    raise ValueError(word)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    if path.exists() and not path.is_file():
        raise Refusal("is a folder or a device, not a saved solution.")
    with _Guarded(io.FileIO(os.fspath(path))) as file:
        size = os.fstat(file.fileno()).st_size
        limit(size, MAX_FILE_BYTES, "bytes")
        if (start := file.read(4)) != b"PK\x03\x04"[: len(start)]:
            kind = "a pickle, which load never opens" if start[0] == 0x80 else "not a zip file"
            raise Refusal(f"is not a saved solution: it is {kind}. Write one with Solution.save.")
        with _unzipping():
            archive = zipfile.ZipFile(file)
        with archive:
            yield Archive(archive, size)
