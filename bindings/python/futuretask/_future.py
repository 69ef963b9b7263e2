"""A concurrent.futures.Future whose task is in a native pool."""

import _thread
import concurrent.futures
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from ._library import check, ffi, lib, release_holding_gil, wait_in_slices

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

# Keeps each task alive until it has run or is cancelled. Whoever removes an entry owns the task, and its key is the
# context that C is given.
unstarted: dict[int, "Future[Any]"] = {}
_keys = itertools.count(1)


class _Monitor(_thread.RLock):  # type: ignore[misc]
    """All that the base class needs of its condition variable, since waiting happens in the library."""

    __slots__ = ()

    def notify_all(self) -> None:
        pass


class Future(concurrent.futures.Future[T]):
    """A standard future that can also be interrupted."""

    _token = 0
    _is_timed = _is_periodic = False

    def __init__(self, owner: Any, call: Call) -> None:
        # The base class would spend most of a task's time on making a threading.Condition.
        self._condition: Any = _Monitor()
        self._state = "PENDING"
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[Any] = []
        self._owner = owner
        self._key = next(_keys)
        self._call: Call | None = call

    def __del__(self, release: Any = release_holding_gil) -> None:
        release(self._token)

    @property
    def _handle(self) -> Any:
        return ffi.cast("future_t *", self._token)

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        if unstarted.pop(self._key, None) is not None:
            self._call = None
            self.set_running_or_notify_cancel()
        lib.future_cancel(self._handle, False)
        return True

    def interrupt(self) -> bool:
        """Cancels the task, or if it is running interrupts it. False if it is done.

        A running task sees stop_requested(), and gets Interrupted from sleep() or from a wait for another future.
        Its future ends with whatever it then returns or raises.
        """
        if self.cancel():
            lib.future_interrupt(self._handle)
            return True
        return not self.done() and bool(lib.future_cancel(self._handle, True) or lib.future_interrupt(self._handle))

    def result(self, timeout: float | None = None) -> T:
        if self._state == "FINISHED" and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            self._wait(timeout)
            return super().result()
        finally:
            # An exception's traceback would otherwise keep its own future alive.
            del self

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()

    def _wait(self, timeout: float | None) -> None:
        def wait(length: int) -> int:
            if self.done():
                return 0
            status: int = lib.future_get_timeout(self._handle, length, ffi.NULL)
            # An interrupted task counts as cancelled in C, but here it has an outcome yet to come.
            return int(lib.future_join(self._handle, length)) if status == lib.POOL_CANCELLED else status

        status = wait_in_slices(wait, timeout)
        if self.done():
            return
        if status == lib.POOL_TIMEOUT:
            raise concurrent.futures.TimeoutError
        check(status)
        # It was dropped unrun, by a shutdown that has yet to get to it.
        self.cancel()

    def _run(self) -> None:
        call, self._call = self._call, None
        if call and self.set_running_or_notify_cancel():
            try:
                if self._owner.is_broken:
                    self._owner.check_not_broken()
                result = call[0](*call[1], **call[2])
            except BaseException as exception:
                self.set_exception(exception)
                del self
            else:
                # Mostly there is nobody to tell, and then this is all that set_result would do.
                with self._condition:
                    if not (self._waiters or self._done_callbacks):
                        self._result, self._state = result, "FINISHED"
                        return
                self.set_result(result)

    def _run_again(self) -> int:
        """A periodic future stays pending, so that it can be cancelled, until a run raises."""
        call = self._call
        try:
            self._owner.check_not_broken()
            if call:
                call[0](*call[1], **call[2])
        except BaseException as exception:
            if unstarted.pop(self._key, None) is not None and self.set_running_or_notify_cancel():
                self.set_exception(exception)
            return 1
        return 0


@ffi.callback("int(intptr_t, void *)")  # type: ignore[untyped-decorator]
def _run_once(key: int, _: Any) -> int:
    future = unstarted.pop(key, None)
    if future is not None:
        future._run()
        del future
    return 0


@ffi.callback("int(intptr_t, void *)")  # type: ignore[untyped-decorator]
def _run_again(key: int, _: Any) -> int:
    future = unstarted.get(key)
    return 1 if future is None else future._run_again()


run_once, run_again = (ffi.cast("pool_callable", callback) for callback in (_run_once, _run_again))
