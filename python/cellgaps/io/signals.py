"""Ctrl-C and SIGTERM. Python delivers signals to the main thread alone, so in any other these do nothing."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Schedulers end a job with SIGTERM, which by default would leave no time to save work or remove drafts."""

    def leave(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as restore:
        if _is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


@contextmanager
def interrupts_given_to(receive: Callable[[BaseException], object]) -> Iterator[None]:
    """Within the block, what Ctrl-C or SIGTERM would raise goes to `receive`, for code that must not be cut short."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    raising = {int(number): handler for number, handler in handlers.items() if callable(handler)}

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            raising[number](number, frame)
        except BaseException as interrupt:
            receive(interrupt)

    with ExitStack() as restore:
        for number in raising if _is_main_thread() else ():
            restore.callback(signal.signal, number, signal.signal(number, handle))
        yield


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
