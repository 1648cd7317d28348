"""Notes, progress and tables. Users' names are shown as text, never as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
    _console(stderr=True).print(text, soft_wrap=True)


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds to the work done: a bar on a terminal, lines in a log."""
    console, started = _console(stderr=True), time.monotonic()
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    bar = Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task, logged = bar.add_task(title, total=total), started

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        if not console.is_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
            note(f"{title}: {bar.tasks[0].percentage:.0f}%")
            logged = time.monotonic()

    with bar:
        yield advance
    note(f"{title}: done in {time.monotonic() - started:.0f} s")


def print_table(title: str, headings: list[str], rows: list[list[str]], caption: str = "") -> None:
    columns = [Column(headings[0], overflow="fold")]
    columns += [Column(heading, justify="right") for heading in headings[1:]]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    console = _console()
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    console.print(table)
    if caption:
        console.print(caption, soft_wrap=True)
