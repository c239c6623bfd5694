"""Where mprof's own files are, and the user's."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries these inside the package, and a checkout beside it.
_SHIPPED = _PACKAGE if (_PACKAGE / "runners").is_dir() else _PACKAGE.parent
RUNNERS = _SHIPPED / "runners"
CONFIGS = _SHIPPED / "configs"


def expand_home(path: PathLike) -> Path:
    """Expand a leading tilde. One that names no user stays, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """Return the folder for what can be fetched or built again."""
    from platformdirs import user_cache_path

    moved = os.environ.get("MPROF_CACHE")
    return expand_home(moved).absolute() if moved else user_cache_path("mprof", False)


def config_folder() -> Path:
    """Return the folder for the user's settings."""
    from platformdirs import user_config_path

    moved = os.environ.get("MPROF_CONFIG")
    return expand_home(moved).absolute() if moved else user_config_path("mprof", False)
