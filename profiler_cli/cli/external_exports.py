"""Write a record into folders for other tools."""

import shlex
from pathlib import Path
from typing import NamedTuple

from profiler_cli.cli.messages import tell, warn
from profiler_cli.core.atomic_write import check_folder, write_in_folder
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Record
from profiler_cli.graph.examples import PREFIX
from profiler_cli.report.labels import form


class Exports(NamedTuple):
    """The folders that the user named."""

    tensorboard: Path | None = None
    model_explorer: Path | None = None

    def check(self) -> None:
        """Refuse what could not be written once the work is done."""
        if self.tensorboard:
            from profiler_cli.report.tensorboard import check_installed

            check_installed()
        for folder in filter(None, (self.tensorboard, self.model_explorer)):
            check_folder(folder)

    def require_content(self, record: Record) -> None:
        """Raise InputError if a record gives one of them nothing to write."""
        if self.model_explorer:
            from profiler_cli.report.model_explorer import overlaid_results

            if not overlaid_results(record):
                raise InputError(
                    f"--model-explorer {self.model_explorer} was not written: no result has layers."
                )

    def save(self, record: Record) -> None:
        """Write them."""
        if self.tensorboard:
            from profiler_cli.report.tensorboard import render_runs

            for name, events in render_runs(record):
                write_in_folder(self.tensorboard / name, events)
        if self.model_explorer:
            _save_overlays(record, self.model_explorer)


def _save_overlays(record: Record, folder: Path) -> None:
    from profiler_cli.report.model_explorer import render_overlays

    graphs = render_overlays(record)
    for graph in graphs:
        for name, text in graph.files.items():
            write_in_folder(folder / graph.folder / name, text)
    if any(form(graph.result) for graph in graphs):
        warn('The node data suits the converted graph. Save that with "mprof convert".')
    elif any(graph.result.model.path.startswith(PREFIX) for graph in graphs):
        warn("A built-in example has no file for Model Explorer to open.")
    elif len(graphs) == 1:
        paths = ",".join(str(folder / graphs[0].folder / name) for name in graphs[0].files)
        model = graphs[0].result.model
        adapter = ["--extensions=model_explorer_onnx"] * (model.format == "onnx")
        command = "model-explorer", model.path, *adapter, f"--node_data_paths={paths}"
        tell(f"To see the figures on the graph: {shlex.join(command)}")
