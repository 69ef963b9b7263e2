"""A concurrent.futures executor with back-pressure, interrupts, timers and native tasks."""

from ._executor import ThreadPoolExecutor
from ._future import Future
from ._library import Deadlock, Error, Full, Interrupted, interrupted, sleep, stop_requested
from ._native import NativeBatch, NativeError

__all__ = [
    "Deadlock",
    "Error",
    "Full",
    "Future",
    "Interrupted",
    "NativeBatch",
    "NativeError",
    "ThreadPoolExecutor",
    "interrupted",
    "sleep",
    "stop_requested",
]
