"""Make a worker's allocators retain freed memory during a task, and release it between tasks."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MAX_RETAINED_BLOCK_BYTES = 30_000_000
# The trim threshold that glibc itself sets after freeing a block of that size.
_DEFAULT_RETAINED_BYTES = 2 * _MAX_RETAINED_BLOCK_BYTES


def retain_freed_memory(max_bytes: int = _DEFAULT_RETAINED_BYTES) -> None:
    """Retain up to `max_bytes`. Otherwise page faults on temporary arrays take half of a task's time."""
    _call_glibc("mallopt", _MMAP_THRESHOLD, _MAX_RETAINED_BLOCK_BYTES)
    _call_glibc("mallopt", _TRIM_THRESHOLD, max_bytes)


def release_freed_memory() -> None:
    """Return freed memory to the OS, so that it does not add to the peak of the worker's next task."""
    pa.default_memory_pool().release_unused()
    _call_glibc("malloc_trim", 0)


@contextmanager
def reuse_freed_memory(max_bytes: int) -> Iterator[None]:
    """Retain up to `max_bytes` during a `with` block that repeatedly allocates and frees large arrays."""
    retain_freed_memory(max_bytes)
    try:
        yield
    finally:
        retain_freed_memory()
        release_freed_memory()


def _call_glibc(function_name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        if hasattr(library, function_name):
            getattr(library, function_name)(*arguments)
