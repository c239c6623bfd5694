"""A cancelled CI job and a closed terminal get the same clean ending as Ctrl-C."""

import _thread
import contextlib
import math
import signal
import sys
import threading
import time
from types import FrameType

#: For so long a second interrupt cannot break into the saving and tidying that the first began.
#: People press Ctrl-C twice, and `timeout` signals both its command and the command's group.
_TIDYING_S = 2.0
_AGAIN_S = 0.01


def catch_interrupts() -> None:
    """Make each of those signals raise KeyboardInterrupt, unless it is ignored, as under nohup."""
    handler = _Handler()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler.interrupt)
    sys.unraisablehook = handler.recover


class _Handler:
    def __init__(self) -> None:
        self._number, self._deaf_until_s = int(signal.SIGINT), -math.inf

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= self._deaf_until_s:
            self._number, self._deaf_until_s = number, time.monotonic() + _TIDYING_S
            raise KeyboardInterrupt

    def recover(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what a finaliser raises, so an interrupt that fell in one comes again."""
        if lost.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(lost)
            return
        again = threading.Timer(_AGAIN_S, self._repeat)
        again.daemon = True
        with contextlib.suppress(RuntimeError):  # Python is exiting anyway
            again.start()

    def _repeat(self) -> None:
        self._deaf_until_s = -math.inf
        _thread.interrupt_main(signal.Signals(self._number))
