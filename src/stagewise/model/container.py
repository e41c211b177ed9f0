"""The model file's outer form: a JSON header and plain arrays under a checksum.

`docs/format.md` describes it.
"""

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.files import PathLike, replacing

FORMAT_VERSION = 2
MAGIC = b"STAGEWISE\r\n\x00"
_PREFIX = struct.Struct(f"<{len(MAGIC)}sIQ")  # The magic, the version, the header's length.
_CHECKSUM_BYTES = 32
_ARRAY_TYPES = ("|u1", "<i4", "<i8", "<f8")

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def write_container(path: PathLike, header: Header, arrays: Mapping[str, NDArray[Any]]) -> None:
    listing = [[name, array.dtype.str, array.size] for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": listing}, separators=(",", ":")).encode()
    parts = [_PREFIX.pack(MAGIC, FORMAT_VERSION, len(text)), text]
    checksum = hashlib.sha256()
    with replacing(path) as file:
        for part in parts + [array.tobytes() for array in arrays.values()]:
            checksum.update(part)
            file.write(part)
        file.write(checksum.digest())


def read_container(path: PathLike) -> tuple[Header, Arrays]:
    with Path(path).open("rb") as file:
        content = file.read(len(MAGIC))
        if not MAGIC.startswith(content):
            raise ValueError(f"{path} is not a Stagewise model file, or its start is damaged")
        content += file.read()
    body, checksum = memoryview(content)[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    version = _PREFIX.unpack_from(content)[1] if len(content) >= _PREFIX.size else 0
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}: "
            "upgrade Stagewise (or else the file is damaged)"
        )
    with reporting_damage(path):
        require(
            hashlib.sha256(body).digest() == checksum, "it is cut short or changed, by its checksum"
        )
        require(version > 0, "its version is 0")
        start = _PREFIX.size + _PREFIX.unpack_from(body)[2]
        header, arrays = json.loads(bytes(body[_PREFIX.size : start])), {}
        for name, kind, size in header["arrays"]:
            require(kind in _ARRAY_TYPES and size >= 0, f"array {name} has a bad type or size")
            arrays[name] = np.frombuffer(body, kind, size, start).copy()
            start += arrays[name].nbytes
        require(start == len(body), "its arrays do not fill it")
    return header, arrays


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@contextmanager
def reporting_damage(path: PathLike) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file's content is the file's fault."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    except (
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        struct.error,
    ) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__} {error}") from error
