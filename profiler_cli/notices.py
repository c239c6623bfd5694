"""How slow steps tell the user what they are doing."""

from collections.abc import Callable

#: Told what is being done or waited for, and the share of it that is behind, if that is known.
Notify = Callable[[str, float | None], None]


class _WaitLabel(str):
    """A label that also carries what is being waited for."""

    what: str


def waiting_for(what: str) -> str:
    """Return the label of a wait, which `awaited` tells from a label of work."""
    label = _WaitLabel(f"Waiting for {what}")
    label.what = what
    return label


def awaited(label: str) -> str | None:
    """Return what a label waits for, if `waiting_for` made it."""
    return label.what if isinstance(label, _WaitLabel) else None


def ignore(label: str, fraction: float | None) -> None:
    """Tell nobody."""
