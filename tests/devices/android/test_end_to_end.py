import itertools
import json
import os
import re
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from profiler_cli.core.downloads.cache import sha256_of
from profiler_cli.core.progress import ignore
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.transport.adb.select import choose_adb_backend
from profiler_cli.graph.examples import write_example
from tests.support.command import QUICK, mprof, results
from tests.support.devices import outputs_on, workload_of
from tests.support.onnx_models import parse, tiny
from tests.support.phones import stored_on
from tests.support.public import MINILM, public_model
from tests.support.tflite_models import Builder

ON_PHONE = ["--device", "pixel6", *QUICK]


@pytest.mark.slow
def test_pixel6_profiles_both_formats(transport, phone):
    found = results("profile", "example:mobilenet", "example:kws", *ON_PHONE, "--threads", "1,8")
    targets = [result["target"] for result in found]
    assert [(t["runtime"], t["threads"]) for t in targets] == [
        (runtime, threads) for runtime in ("onnxruntime", "litert") for threads in (1, 8)
    ]
    assert {(t["device"], t["device_model"], t["processor"], t["os"]) for t in targets} == {
        ("pixel6", "Pixel 6", "Google Tensor", "Android 14")
    }
    for result in found:
        assert result["latency"]["source"] == "emulated"
        assert [len(samples) for samples in result["latency"]["samples_ms"]] == [2]
        assert result["footprint"]["peak_rss_bytes"] > result["footprint"]["baseline_rss_bytes"]
    assert sum("foreground app" in warning for r in found for warning in r["warnings"]) == 1


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("name", "transport"),
    [
        ("example:mobilenet", "direct"),
        (MINILM, "direct"),
        ("resnet8_float.tflite", "direct"),
        pytest.param("resnet8_float.tflite", "server", marks=pytest.mark.adb),
    ],
    indirect=["transport"],
)
def test_outputs_match_the_local_runners(name, transport, phone):
    path = write_example(name, Path()) if name.startswith("example:") else public_model(name)
    dims = {"sequence_length": 32} if name == MINILM else {}
    workload = workload_of(path, dims=dims)
    (there,), (here,) = outputs_on("pixel6", workload), outputs_on("cpu", workload)
    np.testing.assert_allclose(there, here, rtol=1e-4, atol=1e-7)
    (other,) = outputs_on("pixel6", workload_of(path, seed=1, dims=dims))
    assert not np.allclose(other, here, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
def test_200_mb_arrive_whole_with_progress_and_are_pushed_once(transport, phone):
    Path("large.bin").write_bytes(os.urandom(200_000_000))
    link, shares = choose_adb_backend().transport(phone.address), []
    link.connect(0)
    RemoteFileCache(link, "it", lambda label, share: shares.append(share)).put(
        {"w": Path("large.bin")}, "w"
    )
    (copy,) = stored_on(phone)
    assert sha256_of(copy) == sha256_of(Path("large.bin"))
    assert (shares[0], shares[-1], shares) == (0, 1, sorted(shares))
    assert len(set(shares)) > 100

    Path("large.bin").rename("renamed.bin")
    RemoteFileCache(link, "it", ignore).put({"w": Path("renamed.bin")}, "w")
    assert phone.pushed_bytes == 200_000_000
    link.close()
    Path("renamed.bin").unlink()


@pytest.mark.parametrize("bound", ["limit", "disk"])
def test_what_was_used_longest_ago_makes_room_unless_it_is_in_use(bound, phone, monkeypatch):
    if bound == "limit":
        monkeypatch.setattr("profiler_cli.devices.remote.file_cache._MAX_KEPT_BYTES", 3_500_000)
    else:
        phone.body.set_disk(4_500_000)
    store, days = (
        RemoteFileCache(choose_adb_backend().transport(phone.address), "it", ignore),
        itertools.count(),
    )

    def kept_after(*names):
        with store.in_use():
            for name in names:
                Path(name).write_bytes(name.encode() * 1_000_000)
                folder = phone.body.localise(store.put({name: Path(name)}, name))
                assert Path(folder).stat().st_mtime > time.time() - 60
                os.utime(folder, (0, 86_400 * next(days)))  # `ls` may go by whole seconds
        return "".join(sorted(path.name for path in stored_on(phone)))

    assert [kept_after(*names) for names in ("abc", "a", "d")] == ["abc", "abc", "acd"]
    if bound == "limit":
        assert kept_after(*"cefg") == "cefg"


@pytest.mark.slow
def test_names_stay_text_and_external_weights_go_along(transport, phone):
    model = parse("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    model.graph.input[0].name = model.graph.node[0].input[0] = "in: $(touch made) 'é\" %41"
    location = "sub dir/w,1;`touch made`'.bin"
    Path(location).parent.mkdir()
    onnx.save(model, "a b;$(x)'.onnx", save_as_external_data=True, location=location)
    (result,) = results("profile", "a b;$(x)'.onnx", *ON_PHONE)
    assert (result["status"], result["model"]["path"]) == ("ok", "a b;$(x)'.onnx")
    assert not list(phone.body.root.rglob("made"))

    pushed = phone.pushed_bytes
    results("profile", "a b;$(x)'.onnx", *ON_PHONE)
    assert phone.pushed_bytes == pushed


@pytest.mark.slow
def test_devices_lists_a_phone_and_clean_empties_it(transport, phone):
    _, info, *boards = json.loads(mprof("devices", "--format", "json").stdout)["devices"]
    assert all(board["name"].startswith(("qemu-", "hexagon-")) for board in boards)
    assert (info["name"], info["state"], info["default_threads"]) == (phone.address, "ready", 4)
    card = " ".join(mprof("devices").stdout.split())
    assert "Google Tensor" in card
    assert "big 6-7 at 2.80 GHz, mid 4-5 at 2.25 GHz, little 0-3 at 1.80 GHz" in card
    assert f"Android 14, {info['abi']}" in card

    mprof("profile", tiny(), *ON_PHONE)
    (phone.body.root / "data/local/tmp/theirs").touch()
    assert re.match(r"Removed \d\d\.\d MiB from 127", mprof("devices", "clean").stdout)
    assert [path.name for path in stored_on(phone)] == ["theirs"]


def test_a_server_is_started_where_the_user_has_adb_and_is_left_running(adb_environment, phone):
    try:
        report = mprof("doctor").stdout
    finally:
        (server,) = (
            psutil.Process(each.pid)
            for each in psutil.net_connections()
            if each.status == "LISTEN" and each.laddr.port == adb_environment
        )
        server.terminate()
    assert f"through the adb server at 127.0.0.1:{adb_environment}" in report
    assert "Pixel 6" in report


@pytest.mark.slow
def test_outputs_whose_shapes_the_graph_computes(phone):
    b = Builder()
    x = b.input([-1, 6, 4])
    reshaped = b.op("RESHAPE", [x, b.pack(b.size_of(x, 0), b.integers(24))], [-1, -1])
    path = b.returns(reshaped, b.dense(reshaped, 24, 5, -1), signature="main").save()
    workload = workload_of(path, batch=3)
    for found, expected in zip(
        outputs_on("pixel6", workload), outputs_on("cpu", workload), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
    (result,) = results("profile", path, "--batch", 3, "--per-op", *ON_PHONE)
    rows = [row for row in result["latency"]["layers"] if row["members"]]
    assert [(row["op"], row["lump"]) for row in rows] == [
        ("RESHAPE", False),
        ("FULLY_CONNECTED", False),
    ]
