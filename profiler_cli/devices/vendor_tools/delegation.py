"""Read from a runtime's log how much of a graph an accelerator took."""

import re

_COUNT = r"\b(\d{1,9})\b"
_REPLACING = re.compile(
    rf"Replacing {_COUNT} out of {_COUNT} node\(s\) with delegate \((.+?)\)(?:.*subgraph (\d+))?"
)
_GPU_SPLIT = re.compile(
    rf"(?:{_COUNT}|No) operations will run on the GPU, and (?:the remaining|all) {_COUNT} oper"
)
_NNAPI_SPLIT = re.compile(
    rf"nodes in the graph: {_COUNT} number of nodes supported by \w+: {_COUNT}"
)
_VERDICT = re.compile(r"\b(\w+) delegate(?>.*?graph will )(.*)executed by the del")
_MISSING = re.compile(
    r"\b(\w+) (?:acceleration is unsupported|accelerator could not be loaded"
    r"|delegate .* isn't link)"
)
_DELEGATED = re.compile(rf"(?m)^(.*?){_COUNT} nodes delegated out of {_COUNT} nodes")
#: The lines that name a delegate or a provider. Those that show what was requested come first.
_NAME_PATTERNS = tuple(
    re.compile(pattern, re.M)
    for pattern in (
        r"Use ((?i:gpu|npu|nnapi|hexagon\w*|core ?ml)) ?: \[1\]",
        r"\b(GPU|NNAPI|Hexagon|EXTERNAL) delegate",
        r"\b(\w[\w-]*+) delegate (?:created|is explicitly applied)",
        r"\b(?:[Aa]pplied|Failed to apply) (\w[\w -]{0,40}?) delegate",
        r"(External) delegate path ?: \[[^\]]",
        r"Created TensorFlow Lite (?:delegate for (.+?)\.?$|(\w+) delegate)",
        r"node\(s\) with delegate \((.+?)\)",
        r"\b(\w[\w-]*?)(?: Operator)?(?: ?[Dd]elegate)*: \d+ nodes delegated",
        r"\b(\w+) acceleration is unsupported",
        r"\b(\w+)ExecutionProvider",
    )
)
#: Flex is TensorFlow's own kernels, for the operators that TFLite lacks. The default is XNNPACK.
_ON_CPU = re.compile(r"[xy]nnpack|flex|select TF ops|the default|^cpu$", re.I)
_NAMES = {
    "gpu": "gpu|litert_|metal",
    "nnapi": "nnapi",
    "xnnpack": "xnnpack",
    "qnn": "qnn",
    "coreml": "core ?ml",
    "hexagon": "hexagon",
}


def read_delegation(log: str, accelerator: str) -> dict[str, str]:
    """Return the facts `nodes` and `nodes_on_cpu`, if known. The latter may be `some` or `all`."""
    pattern = re.compile(_NAMES.get(accelerator, re.escape(accelerator)), re.I)
    subgraphs: dict[str, tuple[int, int]] = {}
    for taken, total, delegate, subgraph in _REPLACING.findall(log):
        if not _ON_CPU.search(delegate):
            subgraphs.setdefault(subgraph, (int(taken), int(total)))
    verdicts = " ".join(verdict for name, verdict in _VERDICT.findall(log) if pattern.search(name))
    if "not be" in verdicts:
        return {"nodes_on_cpu": "all"}
    if subgraphs:
        return _counts(*map(sum, zip(*subgraphs.values(), strict=True)))
    for delegate, taken, total in _DELEGATED.findall(log):
        if not _ON_CPU.search(delegate):
            return _counts(int(taken), int(total))
    if accelerator == "gpu" and (split := _GPU_SPLIT.search(log)):
        taken = int(split[1] or 0)
        return _counts(taken, taken + int(split[2]))
    if split := _NNAPI_SPLIT.search(log):
        return _counts(int(split[2]), int(split[1]))
    if "partially" in verdicts or "nodes were not assigned to the preferred" in log:
        return {"nodes_on_cpu": "some"}
    if "completely" in verdicts:
        return {"nodes_on_cpu": "0"}
    if _REPLACING.search(log):  # so every delegate that took a node has such a line
        return {"nodes_on_cpu": "all"}
    if any(pattern.search(name) for name in _MISSING.findall(log)):
        return {"nodes_on_cpu": "all"}
    return {}


def accelerator_in(log: str) -> str:
    """Return the accelerator that a saved log shows was requested, or else `cpu`.

    An accelerator that mprof does not know keeps the name that the log gives it.
    """
    names = ("".join(found.groups("")) for line in _NAME_PATTERNS for found in line.finditer(log))
    name = next((name for name in names if not _ON_CPU.search(name)), "cpu")
    return next((key for key in _NAMES if re.search(_NAMES[key], name, re.I)), name.lower())


def _counts(taken: int, total: int) -> dict[str, str]:
    if taken > total:
        return {}
    return {"nodes": str(total), "nodes_on_cpu": str(total - taken)}
