"""Run a vendor's program, pass on its output, and report its peak memory.

`python -m host.watch PROGRAM WORD...` is the agent's `--watch` for this machine. mprof cannot ask
for its own child's peak, which on Linux starts from mprof's.
"""

import os
import subprocess
import sys
import threading

from .channel import Channel, take_standard_input


def main(words: list[str]) -> int:
    """Run the program to its end, and return this process's exit status."""
    channel, pipe = Channel.take_standard_output(), take_standard_input()
    channel.send("start", 1)
    try:
        program = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        channel.send("error", "failed", f"{words[0]} cannot be started: {error.strerror}.")
        return 1
    threading.Thread(target=_end_with_host, args=(pipe, program), daemon=True).start()
    channel.send("log")  # tells the host that there is a child
    for line in program.stdout or ():
        channel.send("log", line.decode(errors="replace"))
    status = program.wait()
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        channel.send("fact", "peak_rss_bytes", unit * peak)
    channel.send("fact", "exit_status", 128 - status if status < 0 else status)
    channel.send("done")
    return 0


def _end_with_host(pipe: int, program: "subprocess.Popen[bytes]") -> None:
    while os.read(pipe, 64):
        pass
    program.kill()


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
