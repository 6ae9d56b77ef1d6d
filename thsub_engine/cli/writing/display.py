"""Writes to standard output and standard error, and draws a progress bar or a live table on them."""

import io
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final

from thsub_engine.cli.errors import OutputClosedError
from thsub_engine.cli.writing.escaping import for_terminal

if TYPE_CHECKING:
    from rich.live import Live
    from rich.progress import Progress

BAR_DELAY = 0.5  # seconds; a short job shows no bar
FRAME_SECONDS: Final = 0.1  # between drawings, at least
DRAW_SHARE: Final = 0.2  # of a run's time that drawing the live table may take

Frame = Sequence[tuple[str, str]]  # lines that are safe for a terminal, each with its style


def complain(message: str) -> None:
    print(f"thsub: {for_terminal(message)}", file=sys.stderr, flush=True)


class Display:
    """All output goes through here, so that nothing is written across a bar or a live table."""

    def __init__(self) -> None:
        self.is_terminal = sys.stdout.isatty()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=None if self.is_terminal else "utf-8", errors="backslashreplace")
        self._bar: Progress | None = None
        self._live: Live | None = None
        self._next_bar = time.monotonic() + BAR_DELAY
        self._next_frame = 0.0
        self._said: set[str] = set()

    def write(self, text: str) -> None:
        if not text:
            return
        if self.is_terminal:
            self._erase_bar()
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except BrokenPipeError as error:
            raise OutputClosedError from error

    def note(self, message: str) -> None:
        """Say something on standard error, once."""
        if message in self._said:
            return
        self._said.add(message)
        self._erase_bar()
        if self._live:
            self._live.update("", refresh=True)
            self._live.console.file.write("\r")
            self._live.console.file.flush()
        complain(message)

    def progress(self, label: str, done: float) -> None:
        if self._live or time.monotonic() < self._next_bar or not sys.stderr.isatty():
            return
        self._next_bar = time.monotonic() + FRAME_SECONDS
        bar = self._bar = self._bar or _new_bar()
        if not bar.tasks or bar.tasks[0].description != label:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(label, total=100, completed=int(100 * done))
        bar.update(bar.task_ids[0], completed=100 * done, refresh=True)

    def draw(self, frame: Callable[[int, int], Frame], *, at_once: bool = False) -> bool:
        """Replace the live table with `frame(width, height)`, unless it was drawn a moment ago."""
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        started = time.monotonic()
        if started < self._next_frame and not at_once:
            return False
        if self._live is None:
            self._erase_bar()
            self._live = Live(console=Console(), auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
            self._live.start()
        width, height = self._live.console.size
        lines = (Text(line, style) for line, style in frame(width, height - 1))
        self._live.update(Text("\n", no_wrap=True, overflow="crop").join(lines), refresh=True)
        self._next_frame = started + max(FRAME_SECONDS, (time.monotonic() - started) / DRAW_SHARE)
        return True

    def close(self) -> None:
        self._erase_bar()
        if self._live:
            self._live.stop()
            self._live = None

    def _erase_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    bar.start()
    return bar
