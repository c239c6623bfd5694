import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.core.progress import ignore
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.measure.lab import client, messages
from profiler_cli.measure.timing.lock import device_lock
from tests.support import digits
from tests.support.boards import need_qemu
from tests.support.command import start_mprof
from tests.support.lab import ready
from tests.support.phones import agents_on, starts_runner, wait_until
from tests.support.toy import set_toys, toy_processes

SWEEP = """
models: digits.tflite
devices: [pixel6, qemu-m4]
threads: [1, 2, 3, 4]
runs: 4
processes: 2
warmup: 0
interleave: false
exclude: {devices: qemu-m4, threads: [2, 3, 4]}
"""


def saved(folder):
    path = Path(folder, "points.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if line["type"] == "point"]


def toy_workers(lab, *names):
    """Each has a unit of its own, of the one model `toy`."""
    return ready(*(lab.worker(name, "--device", "toy", TOY_SERIAL=name) for name in names))


@pytest.mark.qemu
def test_three_workers_finish_a_sweep_with_the_points_of_a_local_run(
    start_lab, start_phone, monkeypatch
):
    need_qemu()
    digits.as_tflite(dtype="int8")
    Path("sweep.yaml").write_text(SWEEP)
    phones = {"a": start_phone(), "b": start_phone()}
    with monkeypatch.context() as here:
        here.setenv("ANDROID_SERIAL", phones["a"].address)
        local = profiler_cli.sweep("sweep.yaml", "local")
    starts = {name: [] for name in phones}
    for name, phone in phones.items():

        def note(request, own=starts[name], phone=phone):
            if starts_runner(request):
                own.append((request.partition("--threads=")[2][0], agents_on(phone)))

        phone.on_request = note
    lab = start_lab()
    ready(
        *(
            lab.worker(n, "--device", "android", ANDROID_SERIAL=p.address)
            for n, p in phones.items()
        ),
        lab.worker("c", "--device", "qemu-m4"),
    )
    record = profiler_cli.sweep("sweep.yaml", "lab", scheduler=lab.address)

    def outline(result):
        target, latency = result.target, result.latency
        ran = target.device, target.threads, target.runtime, latency.source, latency.instructions
        return result.status, result.point, result.model, result.static, result.method, ran

    assert list(map(outline, record.results)) == list(map(outline, local.results))
    assert {line["key"] for line in saved("lab")} == {line["key"] for line in saved("local")}
    serials = {(name, f"STANDIN{phone.port}") for name, phone in phones.items()}
    assert {(r.target.host, r.target.serial) for r in record.results} == {*serials, ("c", None)}
    # Each point's two processes came in a row, and each found no other on its phone.
    runs = [list(run) for own in starts.values() for _, run in groupby(own)]
    assert sorted(runs) == [[(threads, [])] * 2 for threads in "1234"]
    assert [len(list(Path().glob(f"cache-{name}/lab/*/*.tflite"))) for name in "abc"] == [1, 1, 1]


@pytest.mark.slow
def test_two_clients_share_the_units_and_no_jobs_overlap_on_one(start_lab, toys, monkeypatch):
    lab, sent, call = start_lab(), [], client.LabJob.call
    toy_workers(lab, "a", "b")
    set_toys(pause_s=0.03)

    def counted(job, method, *arguments, **options):
        sent.extend([job.unit.inventory.host] * (method == "put" and "model" in arguments[0]))
        return call(job, method, *arguments, **options)

    monkeypatch.setattr(client.LabJob, "call", counted)
    for name, batches in (("odd", "1, 3, 5, 7, 9"), ("even", "2, 4, 6, 8, 10")):
        text = f"models: model.onnx\ndevices: toy\nprocesses: 3\nbatch: [{batches}]"
        Path(f"{name}.yaml").write_text(text)
    other = start_mprof("sweep", "even.yaml", "-o", "even", "--scheduler", lab.address)
    wait_until(lambda: Path("toy.log").exists())
    record = profiler_cli.sweep("odd.yaml", "odd", scheduler=lab.address)
    assert other.wait(60) == 0
    assert [r.latency.mean_ms for r in record.results] == [10, 22, 34, 46, 58]
    assert len(sent) == len(set(sent))
    processes = sorted(toy_processes(), key=lambda process: process[3])
    for unit in "ab":
        own = [process for process in processes if process[0] == f"toy{unit}"]
        assert own
        assert all(first[4] <= second[3] for first, second in pairwise(own))
    for batch in range(1, 11):  # after these three, a leading point is timed again
        first = next(process for process in processes if process[1] == batch)
        own = [process for process in processes if process[0] == first[0]]
        assert [process[1] for process in own[own.index(first) :][:3]] == [batch] * 3

    compared = profiler_cli.compare("model.onnx", "model.onnx", device="toy", scheduler=lab.address)
    assert len({process[0] for process in toy_processes()}) == 1
    assert compared.results[0].target.serial == compared.results[1].target.serial
    for unit in "ab":
        stored = profiler_cli.profile("model.onnx", device=f"toy@{unit}", scheduler=lab.address)
        again = profiler_cli.compare(stored, "model.onnx", device="toy", scheduler=lab.address)
        assert again.results[1].target.serial == unit


@pytest.mark.slow
def test_no_point_is_lost_or_doubled_when_a_worker_dies_and_then_the_client(start_lab, toys):
    lab = start_lab()
    a, _ = toy_workers(lab, "a", "b")
    set_toys(pause_s=0.15)
    text = f"models: model.onnx\ndevices: toy\nprocesses: 2\nbatch: {list(range(1, 15))}"
    Path("sweep.yaml").write_text(text)
    first = start_mprof("sweep", "sweep.yaml", "-o", "out", "--scheduler", lab.address)
    a.says("A job on")
    a.kill()
    count = len(saved("out"))
    wait_until(lambda: len(saved("out")) >= count + 2)
    set_toys(hangs=True)  # the job that it leaves behind must be ended for it
    Path("toyb.running").unlink()
    wait_until(Path("toyb.running").exists)
    first.kill()
    first.wait()
    set_toys()
    kept = len(saved("out"))
    record = profiler_cli.sweep("sweep.yaml", "out", scheduler=lab.address)
    assert [(r.status, r.target.batch) for r in record.results] == [("ok", n) for n in range(1, 15)]
    assert sum(result.point.reused for result in record.results) == kept < 14
    assert len({line["key"] for line in saved("out")}) == len(saved("out")) == 14


@pytest.mark.slow
@pytest.mark.posix
def test_a_job_moves_off_a_worker_that_hangs_and_fails_by_name_when_none_is_left(
    start_lab, toys, monkeypatch
):
    lab = start_lab()
    workers = dict(zip("ab", toy_workers(lab, "a", "b"), strict=True))
    monkeypatch.setattr(messages, "IDLE_TIMEOUT_S", 4)
    set_toys(hangs=True)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(
            profiler_cli.profile, "model.onnx", device="toy", scheduler=lab.address, wait_s=0.5
        )
        (first,) = wait_until(lambda: list(Path().glob("toy?.running")))
        workers.pop(first.stem[-1]).process.send_signal(signal.SIGSTOP)
        ((name, last),) = workers.items()
        wait_until(Path(f"toy{name}.running").exists)
        last.process.terminate()
        (result,) = run.result().results
    assert result.status == "failed"
    assert f"The worker {name} " in result.error
    assert 'No other worker offered "toy" within 0.5 s' in result.error
    assert last.process.wait(60) == 130


@pytest.mark.slow
def test_a_phone_that_is_plugged_in_later_is_offered_and_scores_and_profiles(
    start_lab, start_phone
):
    phone, lab = start_phone(), start_lab()
    phone.unplug()
    (worker,) = ready(lab.worker("a", ANDROID_SERIAL=phone.address))
    options = {"scheduler": lab.address, "runs": 2, "processes": 1, "warmup": 0, "batch": 1}
    model, (net, x, y) = digits.as_onnx(), digits.trained()
    with pytest.raises(
        profiler_cli.DeviceError, match=r"No worker offers .pixel6.. Offered: cpu@a"
    ):
        profiler_cli.profile(model, device="pixel6", wait_s=0, **options)
    phone.plug()
    worker.says("Pixel 6")
    options |= {"data": digits.data(), "per_op": True, "reference": model}
    results = profiler_cli.profile(model, device=["Pixel 6", "cpu@a"], **options).results
    assert [(r.target.device, r.target.host) for r in results] == [("pixel6", "a"), ("cpu@a", "a")]
    for result in results:
        assert (result.quality["top1"], result.quality["agreement"]) == (net.score(x, y), 1)
        assert {"Gemm"} <= {layer.op for layer in result.latency.layers}


@pytest.mark.slow
def test_a_queue_for_one_device_keeps_no_other_waiting_and_a_broken_worker_costs_no_point(
    start_lab, toys
):
    lab = start_lab()
    ready(*(lab.worker(n, "--device", "toy", "--device", "toy2", TOY_SERIAL=n) for n in "ab"))
    Path("cache-a/lab").touch()
    options = {"scheduler": lab.address, "processes": 1}
    waiting = threading.Event()
    with ThreadPoolExecutor() as threads, device_lock(DeviceInfo("", "", "toyb"), ignore):
        queued = threads.submit(
            profiler_cli.profile, "model.onnx", device="toy@b", **options,
            on_progress=lambda progress: "to be free" in progress.label and waiting.set(),
        )  # fmt: skip
        assert waiting.wait(60)
        record = profiler_cli.profile("model.onnx", device="toy2", threads=[1, 2], **options)
        assert [(r.status, r.target.host) for r in record.results] == [("ok", "b")] * 2
        next(Path("cache-b/lab").glob("*/*.onnx")).unlink()
        assert not queued.done()
    assert queued.result().results[0].status == "ok"
    assert list(Path("cache-b/lab").glob("*/*.onnx"))


def test_one_name_never_stands_for_different_hardware(start_lab, toys):
    lab = start_lab()
    ready(*(lab.worker(n, "--device", "toy", TOY_SERIAL=n, TOY_MODEL=f"Toy {n}") for n in "ab"))
    with pytest.raises(profiler_cli.InputError, match=r"a@a \(Toy a\), b@b \(Toy b\). Name one"):
        profiler_cli.profile("model.onnx", device="toy", scheduler=lab.address)
    (result,) = profiler_cli.profile("model.onnx", device="toy@b", scheduler=lab.address).results
    assert (result.target.device, result.target.device_model) == ("toy@b", "Toy b")


@pytest.mark.slow
def test_a_worker_gives_the_turns_itself(start_lab):
    lab = start_lab()
    ready(lab.worker("a", "--device", "cpu"))
    options = {"scheduler": lab.address, "runs": 8, "processes": 2, "warmup": 0}
    record = profiler_cli.compare("example:kws", "example:kws", device="cpu@a", **options)
    assert record.comparisons[0].latency.in_turns
    assert [sum(map(len, r.latency.samples_ms)) for r in record.results] == [8, 8]
