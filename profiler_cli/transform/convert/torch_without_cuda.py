"""Let PyTorch's Linux wheel load without the 4 GB of CUDA libraries that it asks for.

A conversion runs on the CPU and never calls them, but the loader wants a file for each name. So
each name becomes a link to a library of PyTorch's that has no code, and functions are looked up
when they are first called. Only CUDA's small runtime and its profiler's library are real.
"""

from pathlib import Path
from typing import Any

_NVIDIA = ("libcu", "libnccl", "libnv")
_EMPTY = "libtorch_global_deps.so"
_BIND_LAZILY = "import os, sys; sys.setdlopenflags(os.RTLD_LAZY)\n"


def link_missing_libraries(environment: Path) -> None:
    """Finish an environment that has PyTorch. Its wheels for other systems need nothing."""
    from elftools.elf.elffile import ELFFile

    folder = environment / "torch/lib"
    if not (folder / _EMPTY).exists():
        return
    needed: set[str] = set()
    for library in folder.glob("libtorch*.so"):
        with library.open("rb") as file:
            dynamic: Any = ELFFile(file).get_section_by_name(".dynamic")
            needed.update(tag.needed for tag in dynamic.iter_tags("DT_NEEDED"))
    present = {path.name for path in (*folder.iterdir(), *environment.glob("nvidia/*/lib/*"))}
    for name in needed - present:
        if name.startswith(_NVIDIA):
            (folder / name).symlink_to(_EMPTY)
    (environment / "bind_lazily.pth").write_text(_BIND_LAZILY)
