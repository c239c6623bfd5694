"""How commands and their slow steps report progress."""

from collections.abc import Callable
from typing import NamedTuple

#: Receives a slow step's label, and the fraction of the step that is done if that is known.
Notify = Callable[[str, float | None], None]
#: Receives a label, and the fraction of the whole command's work that is done.
OnProgress = Callable[[str, float], None]


class _WaitLabel(str):
    """A label that also carries what is being waited for."""

    what: str


def waiting_for(what: str) -> str:
    """Return the label of a wait, which `awaited` can distinguish from a label of work."""
    label = _WaitLabel(f"Waiting for {what}")
    label.what = what
    return label


def awaited(label: str) -> str | None:
    """Return what a label waits for, if `waiting_for` made it."""
    return label.what if isinstance(label, _WaitLabel) else None


class _PromptLabel(str):
    """A label after which another program may ask the user something."""


def asking_on_terminal(label: str) -> str:
    """Return a label that makes a display leave the terminal alone until the next label."""
    return _PromptLabel(label)


def is_asking(label: str) -> bool:
    """Tell whether `asking_on_terminal` made a label."""
    return isinstance(label, _PromptLabel)


def ignore(label: str, fraction: float | None) -> None:
    """Discard a progress report."""


def progress_of_part(on_progress: OnProgress, done: int, total: int) -> OnProgress:
    """Return the callback for one of `total` equal parts of some work, of which `done` are over."""
    return lambda label, fraction: on_progress(label, (done + fraction) / total)


class Progress(NamedTuple):
    """How far the work has come: a `label` to show, and the `fraction` that is done, 0 to 1.

    A download or a push has a `step_fraction` of its own.
    """

    label: str
    fraction: float
    step_fraction: float | None = None


class Reporter:
    """Joins the whole work's progress and a slow step's into one callback."""

    def __init__(self, on_progress: Callable[[Progress], None] | None) -> None:
        self._on_progress, self._fraction = on_progress, 0.0

    def advance(self, label: str, fraction: float) -> None:
        """Report the progress of the whole command."""
        self._fraction = fraction
        self.notify(label, None)

    def notify(self, label: str, step_fraction: float | None) -> None:
        """Report the progress of one slow step."""
        if self._on_progress:
            self._on_progress(Progress(label, self._fraction, step_fraction))
