"""Bundles of files that are sent to a worker together, and cached there under their hash."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from profiler_cli.core.downloads.cache import digest, sha256_of
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.paths import cache_folder
from profiler_cli.devices.protocol import ModelWithInputs

#: A bundle's files, by their relative names.
Bundle = Mapping[str, Path]


def packed(workload: ModelWithInputs) -> tuple[ModelWithInputs, dict[str, Bundle]]:
    """Return a workload with paths relative to a worker's cache, and the bundles of its files."""
    model = workload.model
    weights = {path.relative_to(model.parent).as_posix(): path for path in workload.external_files}
    main = f"mprof-model{model.suffix}"
    bundles = [{main: model, **weights}, {f.path.name: f.path for f in workload.input_files}]
    model_key, inputs_key = keys = list(map(bundle_key, bundles))
    inputs = (replace(f, path=Path(inputs_key, f.path.name)) for f in workload.input_files)
    moved = replace(
        workload,
        model=Path(model_key, main),
        external_files=tuple(Path(model_key, name) for name in weights),
        input_files=tuple(inputs),
    )
    return moved, {key: bundle for key, bundle in zip(keys, bundles, strict=True) if bundle}


def unpacked(workload: ModelWithInputs) -> ModelWithInputs:
    """Resolve the paths of a `packed` workload in this worker's cache."""
    root = store_folder()
    return replace(
        workload,
        model=root / workload.model,
        external_files=tuple(root / path for path in workload.external_files),
        input_files=tuple(replace(file, path=root / file.path) for file in workload.input_files),
    )


def bundle_key(bundle: Bundle) -> str:
    """Hash a bundle's names and contents."""
    return digest({name: sha256_of(path) for name, path in bundle.items()})


def files_in(folder: Path) -> dict[str, Path]:
    """Return a folder as a bundle."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def store_folder() -> Path:
    """Return the folder in which a worker caches bundles."""
    return cache_folder() / "lab"


def is_stored(key: str) -> bool:
    """Tell whether a bundle is in the cache and intact."""
    folder = store_folder() / key
    if not folder.is_dir():
        return False
    if bundle_key(files_in(folder)) != key:  # a cleaner of old files may have removed some
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def store(draft: Path, key: str) -> None:
    """Move a folder that has arrived into the cache, after checking its hash."""
    if bundle_key(files_in(draft)) != key:
        raise DeviceError("A file changed on its way to the worker. Run the command again.")
    try:
        draft.rename(store_folder() / key)
    except OSError:
        if not is_stored(key):  # another client may have been quicker
            raise
