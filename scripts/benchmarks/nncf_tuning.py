"""The peer of `optimize`: `python nncf_tuning.py MODEL DATA METRIC FLOOR OUT [transformer]`.

It follows NNCF's example for accuracy control, and leaves every setting at its default.
"""

import sys
from collections.abc import Iterable
from typing import Any

import nncf
import numpy as np
import onnx
import onnxruntime


def main(source: str, data: str, metric: str, floor: str, output: str, kind: str = "") -> None:
    """Quantize until the mean score against the source is at least the floor."""
    session, arrays = onnxruntime.InferenceSession(source), dict(np.load(data))
    names = [port.name for port in session.get_inputs()]
    columns = [arrays.get(name, arrays.get("x", ())) for name in names]
    feeds = [
        {n: a[None] for n, a in zip(names, row, strict=True)} for row in zip(*columns, strict=True)
    ]
    items = [(feed, session.run(None, feed)[0]) for feed in feeds]

    def validate(model: onnx.ModelProto, some: Iterable[Any]) -> tuple[float, list[float]]:
        trial, scores = onnxruntime.InferenceSession(model.SerializeToString()), []
        for feed, expected in some:
            found = trial.run(None, feed)[0]
            if "attention_mask" in feed:
                found, expected = (side[feed["attention_mask"] > 0] for side in (found, expected))
            cosine = np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected)
            scores.append(
                float(cosine if metric == "cosine" else found.argmax() == expected.argmax())
            )
        return float(np.mean(scores)), scores

    dataset = nncf.Dataset(items, lambda item: item[0])
    model_type = nncf.ModelType.TRANSFORMER if kind else None
    model = onnx.version_converter.convert_version(onnx.load(source), 18)  # for scales by channel
    result = nncf.quantize_with_accuracy_control(
        model, dataset, dataset, validate, max_drop=1 - float(floor), model_type=model_type
    )
    onnx.save(result, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
