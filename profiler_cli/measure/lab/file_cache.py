"""Bundles of files that are sent to a worker together, and cached there under their hash."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from profiler_cli.core.downloads.cache import digest, sha256_of
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.paths import cache_folder
from profiler_cli.devices.protocol import ModelPart, ModelWithInputs

#: A bundle's files, by their relative names.
Bundle = Mapping[str, Path]
_Holder = TypeVar("_Holder", ModelWithInputs, ModelPart)


def packed(workload: ModelWithInputs) -> tuple[ModelWithInputs, dict[str, Bundle]]:
    """Return a workload with paths relative to a worker's cache, and the bundles of its files."""
    bundles: dict[str, Bundle] = {}

    def bundled(model: Path, external_files: Sequence[Path]) -> list[Path]:
        weights = {path.relative_to(model.parent).as_posix(): path for path in external_files}
        bundle = {workload.stored_name: model, **weights}
        bundles[key := bundle_key(bundle)] = bundle
        return [Path(key, each) for each in bundle]

    for_inputs = {file.path.name: file.path for file in workload.input_files}
    inputs_key = bundle_key(for_inputs)
    result = _relocated(workload, bundled, lambda path: Path(inputs_key, path.name))
    return result, bundles | ({inputs_key: for_inputs} if for_inputs else {})


def unpacked(workload: ModelWithInputs) -> ModelWithInputs:
    """Resolve the paths of a `packed` workload in this worker's cache."""
    root = store_folder()
    return _relocated(
        workload, lambda model, external: [root / p for p in (model, *external)], root.joinpath
    )


def _relocated(
    workload: ModelWithInputs,
    move_model: Callable[[Path, Sequence[Path]], list[Path]],
    move_input: Callable[[Path], Path],
) -> ModelWithInputs:
    """Give a workload other paths. `move_model` returns a model's, and then its weights'."""

    def moved(holder: _Holder) -> _Holder:
        model, *weights = move_model(holder.model, holder.external_files)
        return replace(holder, model=model, external_files=tuple(weights))

    loop = workload.decoder and replace(workload.decoder, parts=tuple(map(moved, workload.parts)))
    inputs = (replace(file, path=move_input(file.path)) for file in workload.input_files)
    return replace(moved(workload), input_files=tuple(inputs), decoder=loop)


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
