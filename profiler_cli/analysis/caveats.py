"""The reasons why a result cannot decide a budget or a gate.

Each docstring starts with the word that `--accept` takes to lift that caveat.
"""

from profiler_cli.core.errors import listing
from profiler_cli.core.record import ModelInfo, Result


def unset_dimensions(model: ModelInfo) -> str | None:
    """`defaults`: name the dimensions whose size is a guess, and the flags that set them."""
    if not model.guessed_dims:
        return None
    flags = " ".join(dict.fromkeys(model.guessed_dims.values()))
    names = listing(model.guessed_dims, 3)
    if len(model.guessed_dims) == 1:
        return f"The dimension {names} has no size. Set it with {flags}."
    return f"The dimensions {names} have no size. Set them with {flags}."


def guessed_model(model: ModelInfo) -> str | None:
    """`defaults`: say what mprof guessed about a model's sizes, its signature or its copy."""
    if model.guessed_dims or not model.other_guesses:
        return unset_dimensions(model)
    return f"{model.other_guesses[0]} To continue anyway, add --accept defaults."


def generated_data(result: Result) -> str | None:
    """`generated`: say that the model's work depends on input values that mprof generated."""
    layer = result.static and result.static.data_dependent_layer
    if not (layer and result.method and result.method.generated_inputs):
        return None
    return (
        f'The work of "{layer}" depends on the input values, and mprof generated '
        f"{listing(result.method.generated_inputs, 3)}. Give real data with --input, or add "
        "--accept generated."
    )


def generated_items(result: Result) -> str | None:
    """`generated`: say that the scores are not from the user's data."""
    if not (result.evaluation and result.evaluation.is_generated):
        return None
    return "The score is from generated inputs. Give real --data, or add --accept generated."


def partial_count(result: Result) -> str | None:
    """`partial`: say that the counts leave some layers out."""
    is_partly_timed = result.estimate and result.estimate.partial
    if not (is_partly_timed or (result.static and result.static.totals == "partial")):
        return None
    return "The count is partial. To use it anyway, add --accept partial."


def unmeasured_time(result: Result) -> str | None:
    """`unmeasured`: say that no real clock gave the time."""
    source = "estimated" if result.training else result.latency and result.latency.source
    if source in (None, "measured"):
        return None
    return f"The time is {source}. To use it anyway, add --accept unmeasured."


def flawed_time(result: Result) -> str | None:
    """`unmeasured`: say that the timer may have missed part of the work."""
    if not (result.latency and result.latency.flaws):
        return None
    return f"{result.latency.flaws[0]} To use the time anyway, add --accept unmeasured."
