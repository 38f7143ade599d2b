"""Terminal interaction during a run: the compilation notice, the progress bar and signals."""

import contextlib
import functools
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import click

from streamfit.cli.types import BlockReader
from streamfit.runtime.drivers import get_block_driver, get_method_address
from streamfit.runtime.numba_internals import notify_on_compile


@functools.cache
def _print_compile_notice() -> None:
    if sys.stderr.isatty():
        click.echo("Compiling this model, which only its first run has to do ...", err=True)


def compile_model(model: Any) -> None:
    """Compile before any row is processed, while Ctrl-C still terminates immediately."""
    with notify_on_compile(_print_compile_notice):
        if hasattr(model, "_state"):
            get_method_address(model._state, "step")
            get_block_driver()
        else:
            model._compile()


@contextlib.contextmanager
def open_progress_bar(reader: BlockReader, *, hidden: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that advances the bar to `reader.position`. Only a terminal shows it."""
    hidden = hidden or reader.is_live or not sys.stderr.isatty()
    with click.progressbar(length=reader.size, file=sys.stderr, hidden=hidden) as bar:
        yield lambda: bar.update(reader.position - bar.pos)


class SignalHandler:
    """Records SIGINT, SIGTERM or SIGHUP, so that the run stops between blocks.

    A second SIGINT or SIGTERM terminates it. A closing terminal can send SIGHUP twice.
    """

    # 0 until a signal is received.
    signal_number = 0

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        # Windows has no SIGHUP, and `nohup` ignores it.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        self._previous_handlers = {n: signal.signal(n, self._record_signal) for n in numbers}
        return self

    def _record_signal(self, number: int, frame: object) -> None:
        self.signal_number = number
        if number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
