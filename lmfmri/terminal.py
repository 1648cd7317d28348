"""Notes, progress and tables. Users' names are shown as text, never as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

_LOG_EVERY_SECONDS = 30


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def note(text: str) -> None:
    (_bars().console if _bars().live.is_started else _console(stderr=True)).print(
        text, soft_wrap=True
    )


@cache
def _bars() -> Progress:
    """One display, since training and scoring can go on at once."""
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    return Progress(*columns, TimeRemainingColumn(), console=_console(stderr=True), transient=True)


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds to the work done: a bar on a terminal, lines in a log."""
    bars, on_terminal = _bars(), _console(stderr=True).is_terminal
    task, done = bars.add_task(title, total=total), 0.0
    started = logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged, done
        bars.update(task, completed=(done := done + amount))
        if not on_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
            note(f"{title}: {done / (total or 1):.0%}")
            logged = time.monotonic()

    try:
        if on_terminal:
            bars.start()
        yield advance
    finally:
        bars.remove_task(task)
        if on_terminal and not bars.tasks:
            bars.stop()
    note(f"{title}: done in {time.monotonic() - started:.0f} s")


def print_table(
    title: str, headings: list[str], rows: list[list[str]], caption: str = "", *, text: bool = False
) -> None:
    """The columns after the first hold numbers, unless they are `text`."""
    columns = [Column(headings[0], overflow="fold")]
    columns += [Column(heading, justify="left" if text else "right") for heading in headings[1:]]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    console = _console()
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    console.print(table)
    if caption:
        console.print(caption, soft_wrap=True)
