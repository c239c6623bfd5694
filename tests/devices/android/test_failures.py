import itertools
import os
import signal
import socket
from pathlib import Path

import pytest

from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.transport.adb.direct import DirectTransport, TcpSocket
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.devices.transport.base import TransferError
from tests.support.command import QUICK, results, start_mprof, validated
from tests.support.onnx_models import endless, save, tiny
from tests.support.phones import agents_on, starts_runner, stored_on, wait_until
from tests.support.public import public_model

ON_PHONE = ["--device", "pixel6", "--wait", "0.2", *QUICK]


def failure(*arguments):
    (result,) = results("profile", *arguments, *ON_PHONE, code=3)
    assert "latency" not in result
    return result["status"], result["error"]


@pytest.fixture
def stuck(phone):
    """Start a command whose second model never ends, and return it with that one's agent."""
    runners = []
    phone.on_request = lambda request: starts_runner(request) and runners.append(request)
    models = (tiny(), endless(), tiny("last.onnx"))
    process = start_mprof("profile", *models, *ON_PHONE, "-o", "out.json")
    try:
        (agent,) = wait_until(lambda: len(runners) == 2 and agents_on(phone))
        wait_until(lambda: agent.cpu_times().user > 0.5)
        yield process, agent
    finally:
        if process.poll() is None:
            process.kill()
        process.communicate()


def saved(process, code):
    assert process.wait(60) == code
    return [(r["status"], r["error"]) for r in validated(Path("out.json").read_text())["results"]]


@pytest.mark.slow
def test_unplugged_in_mid_push(transport, phone):
    phone.on_push = lambda: phone.pushed_bytes > 5e6 and phone.unplug()
    _, error = failure(tiny())
    assert "pixel6 was disconnected while pushing files, and did not come back in 0.2 s" in error


@pytest.mark.slow
def test_unplugged_in_mid_run_keeps_finished_results(transport, phone, stuck):
    phone.unplug()
    first, second, third = saved(stuck[0], code=3)
    assert first == ("ok", None)
    assert "pixel6 was disconnected while running the first inference, and did not" in second[1]
    assert third == ("failed", "pixel6 is still disconnected.")


@pytest.mark.slow
def test_a_dropped_link_is_taken_up_again_and_no_process_is_lost_or_repeated(transport, phone):
    pieces, runners = itertools.count(), itertools.count()
    phone.on_push = lambda: next(pieces) == 100 and phone.drop()
    phone.on_request = lambda request: (
        starts_runner(request) and next(runners) == 1 and phone.drop()
    )
    flags = ("--device", "pixel6", "--runs", "12", "--warmup", "0")
    (result,) = results("profile", tiny(), *flags)
    assert [len(samples) for samples in result["latency"]["samples_ms"]] == [4, 4, 4]
    assert next(runners) == 4
    assert not [path for path in stored_on(phone) if path.suffix == ".part"]


@pytest.mark.slow
def test_a_link_that_keeps_dropping_is_given_up(phone):
    phone.on_request = lambda request: starts_runner(request) and phone.drop()
    assert "keeps dropping out" in failure(tiny())[1]


def test_a_full_disk_is_found_before_pushing(transport, phone):
    phone.body.set_disk(10 << 20)
    assert "The storage of pixel6 is full: onnxruntime needs 3" in failure(tiny())[1]
    assert phone.pushed_bytes < 100_000


@pytest.mark.slow
def test_a_disk_that_fills_in_mid_push(transport, phone):
    def fill(request):
        if request == "sync:" and phone.pushed_bytes:
            phone.body.set_disk(5 << 20)

    phone.on_request = fill
    assert "The storage of pixel6 is full" in failure(tiny())[1]


def test_a_file_that_arrives_damaged_is_not_kept(phone):
    def damage(request):
        for path in stored_on(phone) if "sha256sum" in request else ():
            os.truncate(path, 100)

    phone.on_request = damage
    assert "the agent arrived damaged on pixel6" in failure(tiny())[1]
    assert stored_on(phone) == []


@pytest.mark.slow
def test_killed_for_memory(transport, phone, stuck):
    process, agent = stuck
    assert Path(f"/proc/{agent.pid}/oom_score_adj").read_text() == "1000\n"
    agent.kill()
    first, (status, error), third = saved(process, code=3)
    assert (first[0], status, third[0]) == ("ok", "out_of_memory", "ok")
    assert "as happens when memory runs out" in error


@pytest.mark.slow
def test_a_crash_is_told_with_logcats_reason(phone, stuck):
    reason = "terminating due to uncaught exception of type std::bad_alloc"
    phone.body.write("log", f"F/libc    : {reason}\nF/libc    : Fatal signal 6 (SIGABRT)")
    stuck[1].send_signal(signal.SIGABRT)
    assert saved(stuck[0], code=3)[1] == (
        "out_of_memory",
        f"The runner crashed (Aborted) while running the first inference. It said: {reason}",
    )


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupt_leaves_nothing_running_on_the_phone(sent, code, transport, phone, stuck):
    stuck[0].send_signal(sent)
    assert saved(stuck[0], code) == [("ok", None)]
    wait_until(lambda: not agents_on(phone))


@pytest.mark.slow
def test_a_hang_is_stopped(transport, phone):
    assert failure(endless(), "--timeout", "1")[0] == "timeout"
    wait_until(lambda: not agents_on(phone))


def test_an_abi_that_mprof_has_no_agent_for(start_phone, monkeypatch):
    monkeypatch.setenv("ANDROID_SERIAL", start_phone(ro_product_cpu_abi="riscv64").address)
    assert "pixel6 has the ABI riscv64, and mprof runs only on arm64-v8a" in failure(tiny())[1]


def test_a_library_of_the_wrong_abi_is_not_pushed(phone):
    Path("lib.so").write_bytes(b"\x7fELF" + bytes(14) + (40).to_bytes(2, "little"))
    Path("mprof.yaml").write_text("devices: {pixel6: {libraries: {onnxruntime: lib.so}}}")
    assert "lib.so has the wrong ABI: armeabi-v7a, while pixel6 is" in failure(tiny(), "--trust")[1]
    assert phone.pushed_bytes == 0


@pytest.mark.slow
def test_an_agent_that_cannot_be_executed_names_the_other_route(start_phone, monkeypatch):
    phone = start_phone(ro_product_cpu_abi="arm64-v8a")
    phone.body.write(
        "system/bin/linker64", ""
    )  # so it gets the Android build, which cannot run here
    monkeypatch.setenv("ANDROID_SERIAL", phone.address)
    Path("lib.so").write_text("never loaded")
    Path("mprof.yaml").write_text("devices: {pixel6: {libraries: {litert: lib.so}}}")
    _, error = failure("example:kws", "--trust")
    assert error.startswith("The agent cannot start on pixel6: ")
    assert "mprof-agent" in error
    assert error.endswith("try --runner benchmark_model.")


@pytest.mark.slow
def test_a_library_that_the_linker_refuses_is_told_in_the_linkers_words(phone):
    Path("lib.so").write_text("not a library" * 10)
    Path("mprof.yaml").write_text("devices: {pixel6: {libraries: {onnxruntime: lib.so}}}")
    _, error = failure(tiny(), "--trust")
    assert "The agent cannot start on pixel6" in error
    assert "lib.so: invalid ELF header" in error
    assert "--runner" not in error  # the vendors publish their programs for Android alone


def test_offline_an_android_runtime_is_not_fetched(start_phone, monkeypatch, tmp_path):
    phone = start_phone(ro_product_cpu_abi="arm64-v8a")
    phone.body.write("system/bin/linker64", "")
    for name, value in {"ANDROID_SERIAL": phone.address, "MPROF_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "empty"))
    _, error = failure(tiny())
    assert error.startswith("onnxruntime-android-1.32.0 is not in")
    assert '"libraries: {onnxruntime: FILE}"' in error


@pytest.mark.public_models
def test_what_a_runtime_lacks_is_unsupported(phone):
    status, error = failure(save("g (float[1] x) => (float[1] y) { y = custom.Mine(x) }"))
    assert (status, "Mine" in error) == ("unsupported", True)
    status, error = failure(public_model("audio_preprocessor_custom_ops.tflite"))
    assert (status, "SignalWindow" in error) == ("unsupported", True)


@pytest.mark.slow
def test_an_allocation_that_fails_is_out_of_memory(phone):
    text = "g (float[1] x) => (float[] y) <int64[1] n = {35184372088832}> { y = Expand(x, n) }"
    assert failure(save(text))[0] == "out_of_memory"


def test_a_file_that_the_phone_lacks_is_no_broken_link(transport, phone):
    link = choose_adb_backend().transport(phone.address)
    link.connect(0)
    with pytest.raises(TransferError, match="No such file"):
        link.pull("/data/local/tmp/none", Path("none"))


def test_an_interrupt_in_the_middle_of_a_pull_is_no_broken_link(phone):
    class Interrupted(TcpSocket):
        def read(self, most):
            if most > 4096:  # the body of a packet, whose header has been read
                raise KeyboardInterrupt
            return super().read(most)

    Path("sent").write_bytes(bytes(100_000))
    link = DirectTransport(phone.address, Interrupted(phone.address))
    link.push(Path("sent"), "/data/local/tmp/file", lambda count: None)
    with pytest.raises(KeyboardInterrupt):
        link.pull("/data/local/tmp/file", Path("back"))


def test_no_other_adb_is_started_for_a_server_that_has_gone(monkeypatch):
    Path("bundled").write_text("#!/bin/sh\n: > started")
    Path("bundled").chmod(0o755)
    monkeypatch.setenv("ADBUTILS_ADB_PATH", "./bundled")
    for name in ("PATH", "ANDROID_HOME", "ANDROID_SDK_ROOT", "MPROF_ADB"):
        monkeypatch.setenv(name, "")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(server.getsockname()[1]))
        bridge = choose_adb_backend()
    with pytest.raises(DisconnectedError, match="No adb server answers"):
        bridge.serials()
    assert not Path("started").exists()


@pytest.mark.parametrize(("accelerator", "is_preloaded"), [("gpu", True), ("cpu", False)])
def test_androids_buffer_libraries_are_preloaded_for_the_gpu(
    accelerator, is_preloaded, start_phone, monkeypatch
):
    phone, requests = start_phone(ro_product_cpu_abi="arm64-v8a"), []
    phone.body.write("system/bin/linker64", "")
    phone.on_request = requests.append
    monkeypatch.setenv("ANDROID_SERIAL", phone.address)
    Path("lib.so").write_text("never loaded")
    Path("mprof.yaml").write_text("devices: {pixel6: {libraries: {litert: lib.so}}}")
    failure("example:kws", "--trust", "--accelerator", accelerator)
    (start,) = filter(starts_runner, requests)
    assert ("LD_PRELOAD=libandroid.so:libnativewindow.so " in start) == is_preloaded
