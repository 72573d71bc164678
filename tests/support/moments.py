"""Stops a call at each moment at which Python could raise KeyboardInterrupt or change threads.

A signal handler that sets its own signal again runs at exactly those moments, in any version of Python.
"""

import _thread
import os
import signal
import sys

import danlu

PACKAGE = os.path.dirname(danlu.__file__) + os.sep
# The longer sweeps take a sample, which this multiplies. With 1000 they take every moment, and need some minutes.
THOROUGH = int(os.environ.get("DANLU_THOROUGH", 1))


class _Trigger:
    __getitem__ = staticmethod(_thread.interrupt_main)  # after a call, the handler would interrupt itself


def _with_handler(function, visit):
    """Call `function`, and at each moment `visit(place)` for as long as that returns True."""
    trigger, running = _Trigger(), True

    def handler(number, frame):
        if running and visit((frame.f_code, frame.f_lasti)):
            trigger[number]

    before, hook = signal.signal(signal.SIGUSR1, handler), sys.unraisablehook
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that meets a weak reference's callback
    try:
        trigger[signal.SIGUSR1]
        return function()
    finally:
        running = False
        sys.unraisablehook = hook
        signal.signal(signal.SIGUSR1, before)


def moments(function, within=("",), most=None):
    """Each place that `function` passes in these files of danlu, as (place, count): the first time, and the last."""
    counts, files = {}, tuple(PACKAGE + name for name in within)

    def count(place):
        counts[place] = counts.get(place, 0) + 1
        return True

    _with_handler(function, count)
    found = [(place, n) for place, last in counts.items() if place[0].co_filename.startswith(files) for n in {1, last}]
    return found if most is None else found[:: -(-len(found) // (most * THOROUGH))]


def at(moment, action, function):
    """Call `function`, and in the middle of it `action`."""
    wanted, left = moment

    def visit(place):
        nonlocal left
        left -= place == wanted
        if not left:
            action()
        return left > 0

    return _with_handler(function, visit)


def describe(moment):
    (code, offset), count = moment
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return f"{code.co_filename.removeprefix(PACKAGE)}:{line} in {code.co_name}, time {count}"
