"""C functions as tasks. They run without the GIL."""

import concurrent.futures
import ctypes
from array import array
from collections.abc import Iterable
from typing import Any

from ._library import Error, check, ffi, lib, wait_in_slices
from ._pool import Pool


class NativeError(Error):
    """A native task returned `code`, which is not 0."""

    def __init__(self, index: int, code: int) -> None:
        super().__init__(f"native task {index} failed with error {code}")
        self.index, self.code = index, code


class NativeBatch:
    """Calls of one pool_callable. Dropping it neither waits nor cancels."""

    _futures: Any = ffi.new("future_t *[]", 0)

    def __init__(self, pool: Pool, function: Any, contexts: Iterable[int]) -> None:
        is_cffi = isinstance(function, ffi.CData)
        address = int(ffi.cast("uintptr_t", function)) if is_cffi else ctypes.cast(function, ctypes.c_void_p).value or 0
        pool.functions[address] = function
        arguments = array("q", contexts)
        # Each pool_task_t is four words. Filling them by slice costs no Python code per task.
        words = array("q", (address, 0, 0, 0)) * len(arguments)
        words[1::4] = arguments
        tasks = ffi.from_buffer("pool_task_t[]", words)
        futures = self._futures = ffi.new("future_t *[]", len(arguments))
        accepted, done, status = ffi.new("size_t *"), 0, lib.POOL_TIMEOUT
        try:
            while status == lib.POOL_TIMEOUT:
                status = lib.pool_submit_batch(
                    pool.handle, tasks + done, len(arguments) - done, futures + done, accepted
                )
                done += accepted[0]
            check(status)
        except BaseException:
            # The caller gets nothing to wait on, and may free what the contexts point to.
            self.cancel()
            for future in futures:
                lib.future_join(future, 2**63 - 1)
            raise

    def __del__(self, release: Any = lib.future_release_batch) -> None:
        release(self._futures, len(self._futures))

    def cancel(self) -> None:
        """Cancels the calls that have not started, and interrupts the others."""
        for future in self._futures:
            lib.future_cancel(future, True)

    def wait(self, timeout: float | None = None) -> None:
        """Waits until every call has stopped, however it ended."""
        # The last is likely to stop last.
        waiting = list(self._futures)

        def join(length: int) -> int:
            status = 0
            while waiting and not (status := lib.future_join(waiting[-1], length)):
                waiting.pop()
            return status

        status = wait_in_slices(join, timeout)
        if status == lib.POOL_TIMEOUT:
            raise concurrent.futures.TimeoutError
        check(status)

    def results(self, timeout: float | None = None) -> list[int]:
        """Waits, and gives what each call left in *result. It raises for the first that did not succeed.

        Later calls may be running still then: see wait().
        """
        count, done = len(self._futures), 0
        results, succeeded = ffi.new("intptr_t[]", count), ffi.new("size_t *")

        def get(length: int) -> int:
            nonlocal done
            slots = ffi.cast("void **", results + done)
            status: int = lib.future_get_batch(self._futures + done, count - done, length, slots, succeeded)
            done += succeeded[0]
            return status

        status = wait_in_slices(get, timeout)
        if status == lib.POOL_FAILED:
            raise NativeError(done, lib.future_error(self._futures[done]))
        if status in (lib.POOL_TIMEOUT, lib.POOL_CANCELLED):
            raise concurrent.futures.TimeoutError if status == lib.POOL_TIMEOUT else concurrent.futures.CancelledError
        check(status)
        values: list[int] = ffi.unpack(results, count)
        return values
