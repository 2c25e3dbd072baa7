"""The one file format: an `.npz` of plain arrays, with a JSON header that says how they nest.

Nothing is pickled, so reading a file runs no code from it.
"""

import functools
import json
import math
import os
import struct
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree

PathLike = str | os.PathLike[str]

FORMAT = 3
HEADER_LIMIT = 16 * 2**20
"""For policies and bandits. A checkpoint's header holds the user's own state, of any size."""
INFLATED_LIMIT = 2**30
"""The bytes that a compressed file may declare. One stored plain may hold its own size."""

_MAPPED_BYTES = 16 * 2**20
_REPLACE_WAITS = (0.01, 0.04, 0.15, 0.3)

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    StopIteration,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


class FileInUse(TolmanError):
    """A file cannot be replaced. On Windows, that is so while another program has it open."""


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` read as a shell reads it: where it names no user, it is part of the name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  `Path.expanduser` would raise.


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            with suppress(OSError):  # A file that only its owner could read stays so.
                partial.chmod(path.stat().st_mode & 0o666 | 0o600)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        reason = error.strerror or error
        raise TolmanError(f"Cannot write {path}: {reason}. What was there is intact.") from error
    finally:
        if partial.exists():
            partial.unlink()


def _replace(source: Path, target: Path) -> None:
    """A reader, such as a virus scanner, usually holds a file only for a moment."""
    for seconds in (0, *_REPLACE_WAITS):
        time.sleep(seconds)
        with suppress(PermissionError):
            source.replace(target)
            return
    raise FileInUse(f"Cannot replace {target}: it is open in another program, or is protected.")


def write_or_set_aside(path: Path, write: Callable[[Path], object]) -> bool:
    """Call `write(path)`. If the file is in use, write beside it, where `newest` looks, and give
    `False`."""
    try:
        write(path)
    except FileInUse:
        write(set_aside_path(path))
        return False
    with suppress(PermissionError):
        set_aside_path(path).unlink(missing_ok=True)
    return True


def set_aside_path(path: Path) -> Path:
    return path.with_suffix(f".new{path.suffix}")


def newest(path: Path) -> Path:
    """`path`, or the later version of it that `write_or_set_aside` has left."""
    return aside if (aside := set_aside_path(path)).exists() else path


def write_file(path: str | os.PathLike[str], kind: str, content: Tree) -> None:
    """Store a nest of string-keyed dictionaries, lists, arrays and JSON scalars, atomically."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(array)
        return {"$array": name}

    header = json.dumps({"tolman": kind, "format": FORMAT, "content": content}, default=set_aside)
    if kind != "checkpoint" and len(header) > HEADER_LIMIT - 128:  # NumPy adds 128 bytes.
        raise TolmanError(
            f"Cannot write {path}: this {kind}'s names and spaces take {len(header):,} bytes, and "
            "a file with over 16 MiB of them could not be read. Give it fewer or shorter names."
        )
    with replacing(Path(path)) as file:
        np.savez(file, allow_pickle=False, header=np.array(header.encode()), **arrays)


def read_file(path: str | os.PathLike[str], *kinds: str) -> tuple[str, Tree]:
    """The kind, one of `kinds`, and the content of a file from `write_file`. Tuples are lists.

    A checkpoint's large arrays are mapped from the disk, so that a replay that is being restored is
    in memory only once.
    """
    path, wanted, is_checkpoint = Path(path), " or ".join(kinds), kinds == ("checkpoint",)
    if not path.is_file():
        raise TolmanError(f"There is no file {path}. Give the path of a {wanted} file.")
    with reading(path, wanted), zipfile.ZipFile(path) as archive:
        declared = sum(entry.file_size for entry in archive.infolist())
        if declared > max(INFLATED_LIMIT, path.stat().st_size):
            raise ValueError(f"it declares {declared:,} bytes, past the limit of 1 GiB compressed")
        header_limit = max(HEADER_LIMIT, path.stat().st_size) if is_checkpoint else HEADER_LIMIT
        if archive.getinfo("header.npy").file_size > header_limit:
            raise ValueError("its header is past the limit of 16 MiB")
        text = _read_array(archive, "header").item()
        kind = _check_header(path, json.loads(text), kinds)

        # Each is read once, so that naming one many times cannot get round the limit.
        array = functools.cache(functools.partial(_read_array, archive, may_map=is_checkpoint))

        def fetch(item: dict[str, Any]) -> Any:
            return array(item["$array"]) if item.keys() == {"$array"} else item

        return kind, json.loads(text, object_hook=fetch)["content"]


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Turn whatever a damaged or foreign file raises into a message about that file."""
    try:
        yield
    except TolmanError:
        raise
    except _DAMAGE as error:
        raise TolmanError(
            f"{path} is damaged, or is not a Tolman {kind} file ({error!s:.200}). "
            "Copy or write it again."
        ) from error


def _check_header(path: Path, header: dict[str, Any], kinds: tuple[str, ...]) -> str:
    if header["format"] > FORMAT:
        raise TolmanError(
            f"{path} has format {header['format']}, and this Tolman reads up to {FORMAT}. "
            "Run: pip install --upgrade tolman"
        )
    if header["tolman"] not in kinds:
        raise TolmanError(f"{path} is a {header['tolman']!r} file; give a {kinds[0]} file.")
    return header["tolman"]


def _read_array(archive: zipfile.ZipFile, name: str, may_map: bool = False) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in a way that NumPy never writes")
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        # NumPy would allocate whatever the shape declares before finding the bytes missing.
        if file.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"{name} declares the shape {shape}, which is not what it holds")
        is_plain = entry.compress_type == zipfile.ZIP_STORED and not dtype.hasobject
        if may_map and is_plain and entry.file_size > _MAPPED_BYTES:
            start = _data_offset(archive, entry) + file.tell()
            while file.read(2**20):  # Reading to the end checks the CRC.
                pass
            order: Any = "F" if is_fortran else "C"
            return np.asarray(np.memmap(str(archive.filename), dtype, "r", start, shape, order))
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)  # The kernels need this order.


def _data_offset(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    """Where an entry's bytes begin: after a header of 30 bytes, its name and its extra field."""
    with Path(str(archive.filename)).open("rb") as file:
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
