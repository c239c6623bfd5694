"""MACs, FLOPs, weights and memory traffic. Importing a family registers its rules."""

from profiler_cli.analysis.cost import (  # noqa: F401
    attention,
    classical,
    convolution,
    elementwise,
    matrix,
    movement,
    normalisation,
    recurrent,
    reduction,
    sampling,
)
