"""What llama-bench and llama-perplexity print, through to a result."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from fuzzing._runs import check_report, mutate_text
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import DecoderLoop, OnReport, RunReport
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TextScenario
from profiler_cli.devices.vendor_tools.llama_cpp import LlamaSession

MUTATIONS = 120
mutate = mutate_text
_BENCH = {"build_commit": "abc", "build_number": 7, "gpu_info": "", "samples_ns": [9000, 8000]}
_LOGS = (
    f"llama-bench: benchmark 1/1: generation run 1/2\n{json.dumps(_BENCH)}\n",
    "calculating perplexity over 3 chunks\n[1]4.2,\nFinal estimate: PPL = 4.25 +/- 0.5\n",
    "you need at least 8 tokens\nthe data file you provided tokenizes to only 3 tokens\n",
    "llama_model_load: error loading model: unknown model architecture: 'x'\n",
)


def seeds() -> Iterator[bytes]:
    """Yield a timing, a score and two failures."""
    return map(str.encode, _LOGS)


def read(data: bytes, folder: Path) -> None:
    """Take it as the log of each scenario, with an exit status that goes by its words."""

    def run(scenario: Scenario, on_progress: OnReport) -> RunReport:
        facts = {"exit_status": str(int(b"error" in data))}
        report = RunReport(facts, lines=data.decode(errors="replace").splitlines(), status="ok")
        on_progress(report)
        return report

    backend = ResolvedBackend(None, "cpu", None, 1)
    session = LlamaSession(mock.Mock(run=run), DecoderLoop(4, 3, 0, 7), backend)
    check_report(session.run(LatencyScenario(threads=1), mock.Mock()), generates=True)
    check_report(session.run(LatencyScenario(threads=1, repeat="decode"), mock.Mock()))
    facts = session.run(TextScenario(threads=1, folder=folder), mock.Mock()).facts
    assert 1 <= float(facts.get("perplexity", 1)) < math.inf
    assert 0 <= float(facts.get("perplexity_error", 0)) < math.inf
    assert int(facts.get("windows", 1)) > 0 <= int(facts.get("tokens", 0))
