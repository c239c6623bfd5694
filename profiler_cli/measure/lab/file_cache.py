"""Files that travel to a worker together, and stay in its cache under their hash."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from profiler_cli.core.downloads.cache import digest, sha256_of
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.paths import cache_folder
from profiler_cli.devices.protocol import ModelWithInputs

#: The files, by their names within it.
Bundle = Mapping[str, Path]


def packed(workload: ModelWithInputs) -> tuple[ModelWithInputs, dict[str, Bundle]]:
    """Return a workload with paths in a worker's store, and the bundles that those are in."""
    model = workload.model
    weights = {path.relative_to(model.parent).as_posix(): path for path in workload.external_files}
    main = f"mprof-model{model.suffix}"
    bundles = [
        {main: model, **weights},
        {input_file.path.name: input_file.path for input_file in workload.input_files},
    ]
    own, inputs = map(bundle_key, bundles)
    moved = replace(
        workload,
        model=Path(own, main),
        external_files=tuple(Path(own, name) for name in weights),
        input_files=tuple(
            replace(input_file, path=Path(inputs, input_file.path.name))
            for input_file in workload.input_files
        ),
    )
    return moved, {
        key: bundle for key, bundle in zip((own, inputs), bundles, strict=True) if bundle
    }


def unpacked(workload: ModelWithInputs) -> ModelWithInputs:
    """Find the files of what `packed` returned."""
    root = store_folder()
    return replace(
        workload,
        model=root / workload.model,
        external_files=tuple(root / path for path in workload.external_files),
        input_files=tuple(
            replace(input_file, path=root / input_file.path) for input_file in workload.input_files
        ),
    )


def bundle_key(bundle: Bundle) -> str:
    """Hash names and bytes."""
    return digest({name: sha256_of(path) for name, path in bundle.items()})


def files_in(folder: Path) -> dict[str, Path]:
    """Return a folder as a bundle."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def store_folder() -> Path:
    """Return where a worker keeps them."""
    return cache_folder() / "lab"


def is_stored(key: str) -> bool:
    """Tell whether a bundle is here and whole."""
    folder = store_folder() / key
    if not folder.is_dir():
        return False
    if bundle_key(files_in(folder)) != key:  # a cleaner of old files may have been at it
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def store(draft: Path, key: str) -> None:
    """Move a folder that has arrived into the store, if it is whole."""
    if bundle_key(files_in(draft)) != key:
        raise DeviceError("A file changed on its way to the worker. Run the command again.")
    try:
        draft.rename(store_folder() / key)
    except OSError:
        if not is_stored(key):  # another client may have been quicker
            raise
