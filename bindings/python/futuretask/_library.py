"""The C library, its statuses as exceptions, and waiting in it without ignoring Ctrl-C."""

import ctypes
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._declarations import ffi as ffi

_path = str(Path(__file__).with_name("libfuturetask.so"))
lib: Any = ffi.dlopen(_path)

# cffi lets go of the GIL for each call, and passing it to a worker and back costs more than a whole task. So the two
# calls that every task makes go through ctypes, which can keep it, wherever they cannot block.
_holding_gil = ctypes.PyDLL(_path)
submit_holding_gil = ctypes.PYFUNCTYPE(*[ctypes.c_void_p] * 4)(("pool_submit", _holding_gil))
release_holding_gil = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(("future_release", _holding_gil))

FOREVER = 2**63 - 1
UNBOUNDED = 2**64 - 1
# Python handles a signal only between two calls into C, so no call may wait for long.
SLICE = 50_000_000


class Error(RuntimeError):
    """The library refused a call."""


class Full(Error):
    """The queue has no room."""


class Interrupted(Error):
    """The waiting task was interrupted."""


class Deadlock(Error):
    """The wait could never end."""


_EXCEPTIONS: dict[int, type[Exception]] = {
    lib.POOL_FULL: Full,
    lib.POOL_INTERRUPTED: Interrupted,
    lib.POOL_DEADLOCK: Deadlock,
    lib.POOL_INVALID: ValueError,
}


def check(status: int) -> None:
    if status == lib.POOL_SHUTDOWN:
        raise RuntimeError("cannot schedule new futures after shutdown")
    if status:
        # Not the last message: the garbage collector may have called the library since.
        message = lib.pool_last_message() if lib.pool_last_error() == status else lib.pool_strerror(status)
        raise _EXCEPTIONS.get(status, Error)(ffi.string(message).decode())


def address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def nanoseconds(seconds: float | None) -> int:
    return FOREVER if seconds is None or seconds > 9e9 else math.ceil(max(seconds, -9e9) * 1e9)


def wait_in_slices(wait: Callable[[int], int], timeout: float | None) -> int:
    """Calls `wait` with nanoseconds until it gives any status but a timeout, or the time is up."""
    if timeout is None and lib.pool_worker_index() >= 0:
        # A worker gets no signals, and runs the task that it waits for only if it waits without limit.
        return wait(FOREVER)
    deadline = time.monotonic_ns() + nanoseconds(timeout)
    while True:
        left = deadline - time.monotonic_ns()
        status = wait(min(left, SLICE))
        if status != lib.POOL_TIMEOUT or left <= SLICE:
            return status


def sleep(seconds: float) -> None:
    """Like time.sleep, but it raises Interrupted if the running task is interrupted."""
    status = wait_in_slices(lambda length: lib.pool_sleep(length) or lib.POOL_TIMEOUT, seconds)
    if status != lib.POOL_TIMEOUT:
        check(status)


def stop_requested() -> bool:
    """Whether the running task has been asked to stop. This never clears."""
    return bool(lib.pool_stop_requested())


def interrupted() -> bool:
    """Reads and clears the running task's interrupt flag."""
    return bool(lib.pool_interrupted())
