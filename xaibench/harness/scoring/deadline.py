"""Stops a plugin that does not return."""

import faulthandler
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

from xaibench.core.probe import Probe
from xaibench.harness.settings.choice import Choice

PLUGIN_SECONDS = 600.0
MOST_TIMEOUTS = 3  # in a row, on single samples; then the plugin is not called again
GRACE_SECONDS = 10.0
expendable = False  # this process is a worker, which is replaced if it exits


class _Expired(BaseException):
    """Passes a plugin's `except Exception`."""


def with_deadline(choice: Choice) -> Choice:
    """Each call gets the `timeout`. By default only plugins have one."""
    seconds = choice.options.get("timeout") or (choice.entry.source and PLUGIN_SECONDS)
    if not seconds:
        return choice
    too_many, timeouts = math.inf, 0

    @wraps(choice.entry.function)
    def call(probe: Probe, *arguments: Any, **parameters: Any) -> Any:
        nonlocal too_many, timeouts
        if len(probe) < too_many and timeouts < MOST_TIMEOUTS:
            try:
                with _time_limit(seconds):
                    result = choice.entry.function(probe, *arguments, **parameters)
            except _Expired:
                too_many, timeouts = (len(probe), timeouts) if len(probe) > 1 else (too_many, timeouts + 1)
            else:
                timeouts = 0
                return result
        raise TimeoutError(f"{choice.label} passed its `timeout` of {seconds:g} s")

    return replace(choice, entry=replace(choice.entry, function=call))


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """An outer limit pauses meanwhile, so a metric is not blamed for the method that it calls."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    outer = _set_alarm(0)
    handler = signal.signal(signal.SIGALRM, _expire)
    try:
        _set_alarm(seconds)
        yield
    finally:
        _set_alarm(0)
        signal.signal(signal.SIGALRM, handler)
        _set_alarm(*outer)


def _set_alarm(seconds: float, again_after: float = 1.0) -> tuple[float, float]:
    if expendable and seconds:  # native code never runs a signal's handler
        faulthandler.dump_traceback_later(seconds + min(seconds, GRACE_SECONDS), exit=True, file=2)
    elif expendable:
        faulthandler.cancel_dump_traceback_later()
    return signal.setitimer(signal.ITIMER_REAL, seconds, again_after)


def _expire(*_: object) -> None:
    raise _Expired
