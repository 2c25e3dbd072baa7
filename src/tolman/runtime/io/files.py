"""The one file format: an `.npz` of plain arrays, with a JSON header that says how they nest.

Nothing is pickled, so reading a file runs no code from it.
"""

import functools
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree

FORMAT = 2
HEADER_LIMIT = 16 * 2**20
INFLATED_LIMIT = 2**30
"""The bytes that a compressed file may declare. One stored plain may hold its own size."""

_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, StopIteration,
    SyntaxError, TokenError, TypeError, ValueError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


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
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = error.strerror or error
        raise TolmanError(f"Cannot write {path}: {reason}. What was there is intact.") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_file(path: str | os.PathLike[str], kind: str, content: Tree) -> None:
    """Store a nest of string-keyed dictionaries, lists, arrays and JSON scalars, atomically."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(array)
        return {"$array": name}

    header = json.dumps({"tolman": kind, "format": FORMAT, "content": content}, default=set_aside)
    with replacing(Path(path)) as file:
        np.savez(file, allow_pickle=False, header=np.array(header.encode()), **arrays)


def read_file(path: str | os.PathLike[str], *kinds: str) -> tuple[str, Tree]:
    """The kind, one of `kinds`, and the content of a file from `write_file`. Tuples are lists."""
    path, wanted = Path(path), " or ".join(kinds)
    if not path.is_file():
        raise TolmanError(f"There is no file {path}. Give the path of a {wanted} file.")
    with reading(path, wanted), zipfile.ZipFile(path) as archive:
        declared = sum(entry.file_size for entry in archive.infolist())
        if declared > max(INFLATED_LIMIT, path.stat().st_size):
            raise ValueError(f"it declares {declared:,} bytes, past the limit of 1 GiB compressed")
        if archive.getinfo("header.npy").file_size > HEADER_LIMIT:
            raise ValueError("its header is past the limit of 16 MiB")
        text = _read_array(archive, "header").item()
        kind = _check_header(path, json.loads(text), kinds)

        # Each is read once, so that naming one many times cannot get round the limit.
        array = functools.cache(functools.partial(_read_array, archive))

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


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in a way that NumPy never writes")
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        # NumPy would allocate whatever the shape declares before finding the bytes missing.
        if file.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"{name} declares the shape {shape}, which is not what it holds")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
