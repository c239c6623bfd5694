"""Progress in a log."""

from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.core.progress import waiting_for


def test_a_log_has_each_step_once_and_every_new_wait(capsys):
    wait = waiting_for("pixel6 to cool")
    with ProgressDisplay("Reading") as display:
        for label in ("Timing", "Building", "Timing", wait, wait, "Timing", wait):
            display.notify(label, None)
    assert capsys.readouterr().err.splitlines() == ["Timing", "Building", wait, wait]
