"""The executor."""

import concurrent.futures
import itertools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal, ParamSpec, TypeVar

from . import _pool
from ._future import Call, Future, run_again, run_once, unstarted
from ._library import SLICE, UNBOUNDED, address, check, ffi, lib, nanoseconds, submit_holding_gil
from ._native import NativeBatch

P = ParamSpec("P")
T = TypeVar("T")

_POLICIES = {"block": lib.POOL_REJECT_BLOCK, "raise": lib.POOL_REJECT_ERROR, "run": lib.POOL_REJECT_CALLER_RUNS}
_RUN_ONCE = address(run_once)
_numbers = itertools.count()


def _submit_releasing_gil(pool: int, _: int, key: int) -> int:
    return address(lib.pool_submit(ffi.cast("pool_t *", pool), run_once, ffi.cast("void *", key)))


class ThreadPoolExecutor(concurrent.futures.Executor):
    """A drop-in for the standard executor. A task may wait for others of the same pool without deadlock.

    Threads are added as they are needed. Those above `min_workers` leave after `keep_alive` idle seconds, if that is
    given. With `max_queued` tasks waiting, `when_full` says what submit does: block, raise Full, or run the task.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        min_workers: int = 0,
        keep_alive: float | None = None,
        max_queued: int | None = None,
        when_full: Literal["block", "raise", "run"] = "block",
    ) -> None:
        if max_workers is None:
            max_workers = min(32, (os.cpu_count() or 1) + 4)
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if min_workers < 0 or (max_queued or 0) < 0:
            raise ValueError(f"min_workers ({min_workers}) and max_queued ({max_queued}) must not be negative")
        if when_full not in _POLICIES:
            raise ValueError(f"when_full ({when_full!r}) must be one of {list(_POLICIES)}")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")

        def configure(config: Any) -> None:
            check(lib.pool_config_set_threads(config, min_workers, max_workers))
            check(lib.pool_config_set_growth(config, lib.POOL_GROW_THREADS_FIRST))
            check(lib.pool_config_set_keep_alive(config, nanoseconds(keep_alive)))
            check(lib.pool_config_set_queue_capacity(config, UNBOUNDED if max_queued is None else max_queued))
            check(lib.pool_config_set_rejection(config, _POLICIES[when_full]))
            check(lib.pool_config_set_block_timeout(config, SLICE))

        # Dask and others read this attribute of the standard executor.
        self._max_workers = max_workers
        name = thread_name_prefix or f"ThreadPoolExecutor-{next(_numbers)}"
        self._pool = _pool.Pool(configure, name, lambda: initializer and initializer(*initargs))
        self._pool_token = address(self._pool.handle)
        self._submit = submit_holding_gil if max_queued is None else _submit_releasing_gil
        weakref.finalize(self, self._pool.abandon).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = self._register((fn, args, kwargs))
        try:
            while not (token := self._submit(self._pool_token, _RUN_ONCE, future._key)):
                if (status := lib.pool_last_error()) != lib.POOL_TIMEOUT:
                    check(status)
            future._token = token
        except BaseException:
            future.cancel()
            raise
        return future

    def schedule(self, delay: float, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Submits the call after `delay` seconds. shutdown() waits for it, unless it cancels futures."""
        return self._set_timer(lib.pool_schedule, (fn, args, kwargs), delay)

    def schedule_every(self, period: float, fn: Callable[[], object], /, *, fixed_rate: bool = True) -> Future[None]:
        """Calls `fn` every `period` seconds, or that long after each call, until it raises or is cancelled."""
        function = lib.pool_schedule_at_fixed_rate if fixed_rate else lib.pool_schedule_with_fixed_delay
        return self._set_timer(function, (fn, (), {}), period, period)

    def submit_native(self, function: Any, contexts: Iterable[int]) -> NativeBatch:
        """Calls a ctypes or cffi pointer to `int function(void *ctx, void **result)` with each context."""
        return NativeBatch(self._pool, function, contexts)

    def resize(self, max_workers: int, min_workers: int = 0) -> None:
        if min(max_workers, min_workers) < 0:
            raise ValueError(f"max_workers ({max_workers}) and min_workers ({min_workers}) must not be negative")
        check(lib.pool_set_threads(self._pool.handle, min_workers, max_workers))
        self._max_workers = max_workers

    def stats(self) -> dict[str, int]:
        """The fields of pool_stats_t. A task that raises counts as completed."""
        stats = ffi.new("pool_stats_t *")
        check(lib.pool_get_stats(self._pool.handle, ffi.sizeof(stats[0]), stats))
        return {name: getattr(stats, name) for name in dir(stats)}

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # A task that a worker has taken is as good as started, though it may still be waiting for the GIL.
        self._pool.shut_down(lambda future: cancel_futures and lib.future_state(future._handle) != lib.FUTURE_RUNNING)
        if wait:
            self._pool.wait()

    def _register(self, call: Call) -> Future[Any]:
        if self._pool.is_broken or _pool.is_exiting:
            self._pool.check_not_broken()
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        future: Future[Any] = Future(self._pool, call)
        unstarted[future._key] = future
        return future

    def _set_timer(self, function: Any, call: Call, *seconds: float) -> Future[Any]:
        future = self._register(call)
        try:
            future._is_timed, future._is_periodic = True, len(seconds) > 1
            task = ffi.new(
                "pool_task_t *", [run_again if future._is_periodic else run_once, ffi.cast("void *", future._key)]
            )
            out = ffi.new("future_t **")
            check(function(self._pool.handle, task, *map(nanoseconds, seconds), out))
            future._token = address(out[0])
        except BaseException:
            future.cancel()
            raise
        return future
