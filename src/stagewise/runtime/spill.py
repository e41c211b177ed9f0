"""Keeping large arrays in memory-mapped files, through NumPy's allocator interface (NEP 49).

So the one trainer serves tables larger than memory, temporaries included, and the system decides
what stays in memory. Each file is unlinked at once, so none outlives its array or the process.
"""

import ctypes
import errno
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from stagewise.runtime.declarations import system_function
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import address_of_span, bytes_at, stack_words, view
from stagewise.runtime.structs import Struct

SMALLEST_SPILLED = 1 << 22
HEADER = 64  # Before each block: its size, and whether it is mapped.
SET_HANDLER = 304  # Of PyDataMem_SetHandler, in NumPy's table of functions.
_WRITABLE, _SHARED = 3, getattr(mmap, "MAP_SHARED", 0)
_CAPSULE_NAME = b"mem_handler"

_malloc, _calloc = system_function("malloc", int, 1), system_function("calloc", int, 2)
_free, _memcpy = system_function("free", int, 1), system_function("memcpy", int, 3)
_mmap, _munmap = system_function("mmap", int, 6), system_function("munmap", int, 2)
_unlink, _close = system_function("unlink", int, 1), system_function("close", int, 1)
_mkstemp = system_function("mkstemp", np.int32, 1)
_fallocate = system_function("posix_fallocate", np.int32, 3)


class Spill(Struct):
    template: int  # The address of a file name for mkstemp.
    template_size: int
    smallest: int
    error: int = 0  # The last, as errno has them.


@kernel
def _map(spill: Spill, size: int) -> int:
    """Space is reserved first, since writing to a map that a full disk cannot back is fatal."""
    name = address_of_span(stack_words(spill.template_size // 8 + 1))
    _memcpy(name, spill.template, spill.template_size)
    descriptor = _mkstemp(name)
    if descriptor < 0:
        spill.error = errno.EACCES
        return 0
    _unlink(name)
    error = errno.EINTR
    while error == errno.EINTR:
        error = _fallocate(descriptor, 0, size)
    block = -1 if error else _mmap(0, size, _WRITABLE, _SHARED, descriptor, 0)
    _close(descriptor)
    spill.error = error or spill.error
    return 0 if block == -1 else int(block)


@kernel
def _allocate(spill: Spill, size: int, is_zeroed: bool) -> int:
    is_mapped, whole = size >= spill.smallest, size + HEADER
    block = _map(spill, whole) if is_mapped else _calloc(whole, 1) if is_zeroed else _malloc(whole)
    if not block:
        return 0
    header = view(bytes_at(block, HEADER), np.int64)
    header[0], header[1] = size, is_mapped
    return int(block + HEADER)


@kernel
def _empty(spill: Spill, size: int) -> int:
    return _allocate(spill, size, False)


@kernel
def _zeros(spill: Spill, count: int, size: int) -> int:
    return _allocate(spill, count * size, True)


@kernel
def _release(_spill: Spill, address: int, _size: int) -> None:
    header = view(bytes_at(address - HEADER, HEADER), np.int64)
    if address and header[1]:
        _munmap(address - HEADER, header[0] + HEADER)
    elif address:
        _free(address - HEADER)


@kernel
def _resize(spill: Spill, address: int, size: int) -> int:
    moved = _allocate(spill, size, False)
    if moved and address:
        _memcpy(moved, address, min(size, view(bytes_at(address - HEADER, HEADER), np.int64)[0]))
        _release(spill, address, 0)
    return moved


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_void_p * 5),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def _handler(folder: str, smallest: int) -> tuple[Spill, Any]:
    """It is never freed, since an array that it made may be the last thing that Python frees."""
    template = ctypes.create_string_buffer(os.fsencode(os.path.join(folder, "stagewise-XXXXXX")))  # noqa: PTH118
    spill = Spill(
        template=ctypes.addressof(template), template_size=len(template), smallest=smallest
    )
    functions = (each.address for each in (_empty, _zeros, _resize, _release))
    handler = _Handler(b"stagewise_spill", 1, (spill.address, *functions))
    new_capsule = _python_function(
        "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    _python_function("Py_IncRef", None, ctypes.py_object)(
        (template, spill, handler, _CAPSULE_NAME, _empty, _zeros, _resize, _release)
    )
    return spill, new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None)


def _set_handler(capsule: Any) -> Any:
    """For this thread. Returns the one before."""
    pointer = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[SET_HANDLER])(capsule)


@contextmanager
def spilling() -> Iterator[None]:
    """Large arrays that this thread makes meanwhile go to the temporary folder. On Linux only."""
    if sys.platform != "linux":
        yield
        return
    folder = tempfile.gettempdir()
    spill, capsule = _handler(folder, SMALLEST_SPILLED)
    spill.error, before = 0, _set_handler(capsule)
    try:
        yield
    except MemoryError as error:
        if not spill.error:
            raise
        advice = "for the fit's working files: set TMPDIR to a disk with room"
        raise OSError(spill.error, f"{os.strerror(spill.error)} {advice}", folder) from error
    finally:
        _set_handler(before)
