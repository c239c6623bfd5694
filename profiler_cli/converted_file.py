"""Convert a model, and put the result where the user wants it."""

from dataclasses import replace
from pathlib import Path

from profiler_cli.arguments import Settings
from profiler_cli.conversion.options import refuse_unused
from profiler_cli.conversion.recipe import GRAPHS, Recipe
from profiler_cli.errors import InputError
from profiler_cli.notices import Notify
from profiler_cli.record import Result
from profiler_cli.report.files import check_writable, refuse_report_name, write_atomically
from profiler_cli.subjects import ModelFile, open_files, refuse_unmatched
from profiler_cli.text_file import as_text


def write_converted(name: str, output: Path, settings: Settings, notify: Notify) -> Result:
    """Write `output`, unless the result fails its proof."""
    recipe, *others = settings.recipes
    if others or settings.searches:
        raise InputError("convert makes one file. Give it one format, quantization and batch.")
    with open_files([name], notify) as (file,):
        _check(file, output, recipe)
        with file.at(settings.request, recipe) as subject:
            refuse_unmatched([subject], settings.request)
            result, path = subject.result, subject.model.path
            assert result.conversion
            assert result.conversion.proof
            if result.conversion.proof.passed is not False:
                write_atomically(output, path.read_bytes())
                path = output
            else:
                kept = f"{output} was not written. To keep the result, raise --tolerance."
                result = replace(result, warnings=(*result.warnings, kept))
            model = replace(result.model, path=as_text(str(path)), file_bytes=path.stat().st_size)
    return replace(result, model=model)


def _check(file: ModelFile, output: Path, recipe: Recipe) -> None:
    named = output.suffix.lower().removeprefix(".")
    if named in GRAPHS and named != recipe.to:
        raise InputError(f"-o {output} does not go with --to {recipe.to}. Change one of them.")
    refuse_report_name(output)
    refuse_unused(recipe, [file.kind])
    sources = file.source.files  # an .ort file is no source, whatever the recipe
    if not recipe.converts(file.kind):
        raise InputError(f"{file.name} is in that format already. Add --quantize, or change --to.")
    given = filter(None, (recipe.weights, recipe.calibration, Path(file.name.rpartition(":")[0])))
    check_writable(output, [*sources, *given])
