"""Stopping on a signal, even where a library would swallow the exception."""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

CTRL_C = (signal.SIGINT,)
TERMINATION = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
_RETRY_SECONDS = 0.02


@contextmanager
def stopping_on(numbers: tuple[int, ...]) -> Iterator[None]:
    """These signals raise KeyboardInterrupt in the block, and then have their usual effect.

    A signal that the user ignores or handles is left alone.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stop = _Stop()
    try:
        with ExitStack() as restore:
            restore.callback(stop.close)
            sys.unraisablehook = stop.notice_swallowed
            for number in numbers:
                handler = signal.getsignal(number)
                if handler in (signal.SIG_DFL, signal.default_int_handler) or isinstance(handler, _Stop):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, stop)
            yield
    finally:
        is_already_raised = stop.received in CTRL_C and isinstance(sys.exception(), KeyboardInterrupt)
        if stop.received and not is_already_raised:
            signal.raise_signal(stop.received)


class _Stop:
    """A signal's handler, which tries again until its exception gets through."""

    def __init__(self) -> None:
        self.received = 0
        self._usual_hook = sys.unraisablehook
        self._retry: threading.Timer | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        modules = (caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame))
        # LLVM calls back into Python, and would go on with half a kernel after an exception there.
        if not any(module.startswith("llvmlite.") for module in modules):
            raise KeyboardInterrupt
        self._try_again()

    def notice_swallowed(self, unraisable: Any) -> None:
        """Python only prints an exception that is raised in a destructor or a callback."""
        if self.received and isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._try_again()
        else:
            self._usual_hook(unraisable)

    def close(self) -> None:
        sys.unraisablehook = self._usual_hook
        self._cancel_retry()

    def _try_again(self) -> None:
        self._cancel_retry()
        self._retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [self.received])
        self._retry.start()

    def _cancel_retry(self) -> None:
        if self._retry:
            self._retry.cancel()
