"""Convert a model, and put the result where the user wants it."""

from dataclasses import replace
from pathlib import Path

from profiler_cli.arguments import Settings
from profiler_cli.conversion.options import refuse_unused
from profiler_cli.conversion.recipe import GRAPHS, Recipe
from profiler_cli.conversion.store import files_in
from profiler_cli.errors import InputError
from profiler_cli.notices import Notify
from profiler_cli.record import Proof, Result
from profiler_cli.report.files import check_writable, refuse_report_name, write_atomically
from profiler_cli.subjects import ModelFile, open_files, refuse_unmatched
from profiler_cli.text_file import as_text
from profiler_cli.units import PIXELS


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
            proof = result.conversion.proof
            assert proof
            if proof.doubt and proof.passed is None:
                limit = (
                    f"--min-r2 {proof.min_r2}" if proof.min_r2 else f"--tolerance {proof.tolerance}"
                )
                raise InputError(
                    f"{file.name}: the result cannot be proved, since {proof.doubt} Give real data "
                    f"with --input, or accept this proof with {limit}."
                )
            if proof.passed is not False:
                write_atomically(output, path.read_bytes())
                path = output
            else:
                kept = f"{output} was not written.{_advice(proof, recipe)}"
                result = replace(result, warnings=(*result.warnings, kept))
            model = replace(result.model, path=as_text(str(path)), file_bytes=path.stat().st_size)
    return replace(result, model=model)


def _advice(proof: Proof, recipe: Recipe) -> str:
    if proof.error is None:
        return ""
    if proof.tolerance is not None and (proof.error or 0) > proof.tolerance:
        return " To keep the result, raise --tolerance."
    is_noise = proof.data == "generated"
    other = " Real data may do better: give it with --input." if is_noise else ""
    if recipe.quantize == "int8":
        other = " Check the calibration data, or try --quantize dynamic."
    return f"{other} To keep the result, add --min-r2 0." if proof.min_r2 else ""


def _holds_images(path: Path) -> bool:
    from profiler_cli.evaluation.pictures import SUFFIXES

    return any(file.suffix.lower() in SUFFIXES for file in files_in(path))


def _check(file: ModelFile, output: Path, recipe: Recipe) -> None:
    named = output.suffix.lower().removeprefix(".")
    if named in GRAPHS and named != recipe.to:
        raise InputError(f"-o {output} does not go with --to {recipe.to}. Change one of them.")
    refuse_report_name(output)
    refuse_unused(recipe, [file.kind])
    sources = file.source.files  # an .ort file is no source, whatever the recipe
    if not recipe.converts(file.kind):
        raise InputError(f"{file.name} is in that format already. Add --quantize, or change --to.")
    if recipe.has_random_ranges and not recipe.allows_random_ranges:
        raise InputError(
            "--quantize int8 needs real data to set its ranges. Add --calibration PATH, or "
            "--calibration random for a model that is only to be timed."
        )
    if recipe.calibration and not recipe.pixels and _holds_images(recipe.calibration):
        raise InputError(
            f"--calibration {recipe.calibration} holds images. Say how the model wants them "
            f"scaled, with --pixels {'|'.join(PIXELS)}."
        )
    given = filter(None, (recipe.weights, recipe.calibration, Path(file.name.rpartition(":")[0])))
    check_writable(output, [*sources, *given])
