"""Keeping kernels' machine code on disk, and loading it.

Numba's own cache needs Numba imported, which takes longer than most commands do. It also misses an
edit to a callee, and is not read where it cannot be written.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from stagewise.runtime.files import replacing

_PACKAGE = Path(__file__).parents[1]
_COMPILED_SOURCES = ("runtime/**/*.py", "kernels/*.py", "losses/formulas.py")
_SETTINGS = ("NUMBA_BOUNDSCHECK", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")


def read(symbol: str) -> tuple[str, bytes] | None:
    """A kernel's entry point and object file. One that is damaged counts as absent."""
    for folder in _folders():
        with suppress(OSError, ValueError):
            checksum, entry, code = (folder / symbol).read_bytes().split(b"\n", 2)
            if checksum == _checksum(entry, code):
                return entry.decode(), code
    return None


def write(symbol: str, entry: str, code: bytes) -> None:
    """To the first folder that takes it. Having none only costs the next process time."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / symbol) as file:
                file.write(b"\n".join([_checksum(entry.encode(), code), entry.encode(), code]))
            return


def load(entry: str, code: bytes) -> int:
    """The entry point's address. What the code calls must have been given by `add_symbol`."""
    _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(entry))


def add_symbol(symbol: str, address: int) -> None:
    binding.add_symbol(symbol, address)


def _checksum(entry: bytes, code: bytes) -> bytes:
    return hashlib.sha256(entry + code).hexdigest().encode()


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, _folder_name())
        return
    yield _PACKAGE / "__pycache__" / _folder_name()
    from platformdirs import user_cache_path

    yield user_cache_path("stagewise") / _folder_name()


@cache
def _folder_name() -> str:
    """From all that machine code depends on, so that no file ever has two meanings to race over."""
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    tools = binding.get_process_triple(), llvmlite.__version__, sys.version_info[:2]
    settings = [os.environ.get(name) for name in _SETTINGS]
    digest = hashlib.sha256(repr((processor, tools, settings)).encode())
    for pattern in _COMPILED_SOURCES:
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return f"kernels-{digest.hexdigest()[:16]}"


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
