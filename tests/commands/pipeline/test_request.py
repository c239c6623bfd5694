import numpy as np

from profiler_cli.commands.pipeline.request import parse_request


def test_small_numeric_inputs_give_their_values_to_the_shapes():
    inputs = {
        "flag": np.array(True),
        "lengths": np.array([[3, 4]]),
        "picture": np.zeros(4097, np.float32),
        "words": np.array(["a"]),
    }
    assert parse_request({"inputs": inputs}).shape_request.values == {
        "flag": (True,),
        "lengths": (3, 4),
    }
