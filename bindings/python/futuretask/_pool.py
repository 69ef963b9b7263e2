"""A native pool's life in an interpreter: its threads' Python side, and ending before the interpreter does."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures.thread import BrokenThreadPool
from typing import Any

from ._future import Future, unstarted
from ._library import check, ffi, lib, wait_in_slices

# Every pool that has not been freed. None may call into Python once the interpreter has begun to go.
_pools: set["Pool"] = set()
is_exiting = False


class Pool:
    """It outlives its executor, until its tasks have run."""

    def __init__(self, configure: Callable[[Any], None], thread_name: str, initialize: Callable[[], object]) -> None:
        _free_abandoned()
        self.thread_name, self.initialize = thread_name, initialize
        self.is_broken = self.is_abandoned = False
        # Native functions that tasks may still call.
        self.functions: dict[int, object] = {}
        self._hooks = [ffi.callback("pool_worker_hook", hook) for hook in (self._on_start, self._on_stop)]
        config, out = lib.pool_config_new(), ffi.new("pool_t **")
        try:
            configure(config)
            check(lib.pool_config_on_worker_start(config, self._hooks[0], ffi.NULL, ffi.NULL))
            check(lib.pool_config_on_worker_stop(config, self._hooks[1], ffi.NULL, ffi.NULL))
            check(lib.pool_new_with(config, out))
        finally:
            lib.pool_config_free(config)
        self.handle = out[0]
        _pools.add(self)

    def _on_start(self, _: Any, index: int) -> None:
        threading.current_thread().name = f"{self.thread_name}_{'spare' if lib.pool_worker_index() < 0 else index}"
        try:
            self.initialize()
        except BaseException:
            logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
            self.is_broken = True

    def _on_stop(self, _: Any, index: int) -> None:
        # Before 3.13, threading never forgets a thread that it did not start.
        vars(threading)["_active"].pop(threading.get_ident(), None)

    def check_not_broken(self) -> None:
        if self.is_broken:
            raise BrokenThreadPool("A thread initializer failed, the thread pool is not usable anymore")

    def shut_down(self, is_unwanted: Callable[[Future[Any]], bool] = lambda _: False) -> None:
        lib.pool_shutdown(self.handle)
        for future in list(unstarted.copy().values()):
            if future._owner is self and (future._is_periodic or is_unwanted(future)):
                future.cancel()

    def wait(self) -> None:
        check(wait_in_slices(lambda length: lib.pool_await_termination(self.handle, length), None))

    def abandon(self) -> None:
        """Its executor has been collected. That can happen on any thread, so it does not wait."""
        self.shut_down()
        self.is_abandoned = True


def _free_abandoned() -> None:
    for pool in _pools.copy():
        if pool.is_abandoned and lib.pool_is_terminated(pool.handle):
            lib.pool_free(pool.handle)
            _pools.discard(pool)


def _before_exit() -> None:
    """Runs what is queued, as the standard executor does, but does not wait for timers."""
    global is_exiting
    is_exiting = True
    try:
        for pool in _pools.copy():
            pool.shut_down(lambda future: future._is_timed)
        for pool in _pools.copy():
            if not pool.is_abandoned or not lib.pool_is_terminated(pool.handle):
                pool.wait()
    except KeyboardInterrupt:
        # Python would end the workers by unwinding their stacks, which the library's frames cannot allow.
        os._exit(130)


vars(threading)["_register_atexit"](_before_exit)
