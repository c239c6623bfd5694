"""Find the model that a folder or a repository of the Hugging Face Hub stands for."""

import glob
from collections.abc import Collection
from pathlib import Path

from profiler_cli.core.errors import InputError, listing, suggestion
from profiler_cli.core.progress import Notify
from profiler_cli.graph.decoders import files
from profiler_cli.transform.convert.detect import HUB, is_saved_model, weight_files

#: What an exporter may read beside the weights. A repository's code runs only under --trust.
_WITH_WEIGHTS = ("*.json", "*.txt", "*.model", "*.jinja", "*.py")


def locate_model(name: str, path: Path, notify: Notify) -> tuple[Path, str | None]:
    """Return a model's file, or a folder of its weights. For the Hub, return the commit too."""
    if name.startswith(HUB):
        return _fetch(name, notify)
    if is_saved_model(path):
        return path, None
    return path / _choose(name.rstrip("/"), _names_in(path)), None


def is_one_model(folder: Path) -> bool:
    """Return whether a folder is an export or a saved model, and no collection of models."""
    names = _names_in(folder)
    models = files.model_files(names)
    is_export = len(models) == 1 and files.companions(models[0], names)
    return bool(is_saved_model(folder) or is_export or (weight_files(names) and not models))


def _names_in(folder: Path) -> list[str]:
    found = [*folder.glob("*"), *folder.glob("onnx/*")]
    return [file.relative_to(folder).as_posix() for file in found if not file.name.startswith(".")]


def _choose(name: str, names: Collection[str]) -> str:
    """Return the only model among some files. For weights that need exporting, return ""."""
    models, weights = files.model_files(names), weight_files(names)
    if len(models) == 1:
        return models[0]
    if models:
        choices = listing((*models, *weights[:1]), 40)
        raise InputError(f"it holds several models: {choices}. Name one, as in {name}/{models[0]}")
    if not weights:
        raise InputError(
            "it is a folder with no ONNX, TFLite or GGUF file, and no weights with a config.json. "
            "Name a model file."
        )
    return ""


def _fetch(name: str, notify: Notify) -> tuple[Path, str]:
    from profiler_cli.core.downloads.hub import Repository

    owner, _, rest = name.removeprefix(HUB).partition("/")
    repo, _, inside = rest.strip("/").partition("/")
    if not (owner and repo):
        raise InputError(f"a model on the Hub is named {HUB}OWNER/REPO or {HUB}OWNER/REPO/FILE.")
    repository = Repository(f"{owner}/{repo}", notify)
    every = repository.list_files()
    if inside not in every:
        prefix = f"{inside}/" if inside else ""
        within = [file.removeprefix(prefix) for file in every if file.startswith(prefix)]
        if not within:
            advice = suggestion(inside, files.model_files(every) or weight_files(every))
            raise InputError(f'the repository has no file "{inside}". {advice}')
        inside = prefix + _choose(name.rstrip("/"), within)
    folder, slash, file = inside.rpartition("/")
    beside = [
        each.removeprefix(folder + slash) for each in every if each.startswith(folder + slash)
    ]
    if not file or file in weight_files(beside):
        wanted = [*map(glob.escape, weight_files(beside)), *_WITH_WEIGHTS]
        snapshot = repository.download([glob.escape(folder + slash) + each for each in wanted])
        return snapshot / folder, snapshot.name
    wanted = [inside, *files.companions(inside, every)]
    snapshot = repository.download(list(map(glob.escape, wanted)))
    graphs = [snapshot / each for each in wanted if each.endswith(".onnx")]
    if missing := [
        path for graph in graphs for path in _external_files(graph) if not path.exists()
    ]:
        repository.download(
            [glob.escape(path.relative_to(snapshot).as_posix()) for path in missing]
        )
    return snapshot / inside, snapshot.name


def _external_files(graph: Path) -> tuple[Path, ...]:
    from profiler_cli.graph.formats.onnx.skeleton import attach_external_data, read_skeleton

    return attach_external_data(read_skeleton(graph), graph, required=False)
