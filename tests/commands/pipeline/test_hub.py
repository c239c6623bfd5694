"""`hf:` names, through the real client. The Hub is a server on loopback, or the real one."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import onnx
import pytest

import profiler_cli
from benchmarks.gguf_files import from_llama
from tests.support import language_models as lm
from tests.support.command import mprof
from tests.support.onnx_models import tiny

COMMIT = "0123456789abcdef0123456789abcdef01234567"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Hub(BaseHTTPRequestHandler):
    """Serves each folder of `hub/owner` as a repository. The one named `gated` gives no file."""

    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).strip("/").split("/")
        is_api = parts[0] == "api"
        _, repo, kind, _, *name = parts[2:] if is_api else parts
        folder = self.server.root / repo
        if not folder.is_dir():
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        if kind == "tree":
            body = [
                {"type": "file", "path": n, "size": p.stat().st_size, "oid": self.tag(p)}
                for n, p in files.items()
            ]
        elif is_api:
            body = {
                "id": f"owner/{repo}",
                "sha": COMMIT,
                "siblings": [{"rfilename": n} for n in files],
            }
        elif repo == "gated":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        else:
            path = files["/".join(name)]
            self.server.fetched.add("/".join(name))
            return self.reply(
                200, {"ETag": self.tag(path), "X-Repo-Commit": COMMIT}, path.read_bytes()
            )
        return self.reply(200, {}, json.dumps(body).encode())

    do_HEAD = do_GET  # noqa: N815

    def tag(self, path):
        return hashlib.sha1(path.read_bytes()).hexdigest()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        (server.root / "repo").mkdir(parents=True)
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        variables |= {"HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "", "HF_HUB_DISABLE_XET": "1"}
        variables |= {"MPROF_OFFLINE": ""}
        server.run = lambda *words, code=0, **more: mprof(
            *words, code=code, env=os.environ | variables | more
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def first_result(finished):
    return json.loads(finished.stdout)["results"][0]


def test_a_repositorys_model_comes_with_its_weights_and_tokenizer_and_then_works_offline(hub):
    path = lm.decoder(path="hub/repo/onnx/model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx_data")
    lm.text_with_tokenizer(30, "hub/repo")
    Path("hub/repo/README.md").write_text("Not needed.")
    command = "evaluate", "hf:owner/repo", "--data", "text.txt", "--format", "json"
    result = first_result(hub.run(*command))
    assert (result["model"]["path"], result["model"]["revision"]) == ("hf:owner/repo", COMMIT)
    assert hub.fetched == {"onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"}
    hub.fetched.clear()
    assert first_result(hub.run(*command, MPROF_OFFLINE="1"))["quality"] == result["quality"]
    assert not hub.fetched


def test_several_models_are_listed_and_one_can_be_named(hub):
    tiny("hub/repo/a.onnx")
    lm.gguf_model("hub/repo/b.gguf", split_max_tensors=8)
    error = hub.run("inspect", "hf:owner/repo", code=2).stderr
    assert "a.onnx, b-00001-of-00003.gguf. Name one, as in hf:owner/repo/a.onnx" in error
    assert not hub.fetched
    named = hub.run("inspect", "hf:owner/repo/b-00001-of-00003.gguf", "--format", "json")
    assert first_result(named)["static"]["kv_bytes_per_token"] == 256
    assert 'Did you mean "a.onnx"?' in hub.run("inspect", "hf:owner/repo/A.onx", code=2).stderr


def test_a_sweep_takes_a_model_from_the_hub(hub):
    tiny("hub/repo/a.onnx")
    Path("sweep.yaml").write_text("models: [hf:owner/repo]\nruns: 1\nwarmup: 0\n")
    hub.run("sweep", "sweep.yaml", "-o", "out")
    assert (
        json.loads(Path("out/results.json").read_text())["results"][0]["model"]["revision"]
        == COMMIT
    )


def test_a_repository_that_cannot_be_had_gets_one_message(hub):
    Path("hub/gated").mkdir()
    tiny("hub/gated/model.onnx")
    assert "is gated. Accept its terms" in hub.run("inspect", "hf:owner/gated", code=2).stderr
    assert "no such repository" in hub.run("inspect", "hf:owner/absent", code=2).stderr
    assert "hf:OWNER/REPO" in hub.run("inspect", "hf:gpt2", code=2).stderr
    error = hub.run("inspect", "hf:owner/repo", code=3, MPROF_OFFLINE="1").stderr
    assert "not in Hugging Face's cache" in error


@pytest.mark.converters
def test_a_repositorys_own_code_runs_only_under_trust():
    Path("custom").mkdir()
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    Path("custom/config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    Path("custom/model.safetensors").write_bytes(b"")
    Path("custom/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')\n")
    environment = os.environ | {"HF_MODULES_CACHE": str(Path("modules").absolute())}
    assert "add --trust" in mprof("inspect", "custom", code=2, env=environment).stderr
    assert not Path("ran").exists()
    mprof("inspect", "custom", "--trust", code=2, env=environment)  # it defines no model
    assert Path("ran").exists()


@pytest.mark.converters
def test_an_export_that_differs_from_its_source_is_not_written():
    """The file has no weights, so they are drawn, and so large that rounding ruins the outputs."""
    Path("wild").mkdir()
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "vocab_size": 64}
    config |= {"n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 1e4}
    Path("wild/config.json").write_text(json.dumps(config))
    header = json.dumps({"__metadata__": {"format": "pt"}}).encode()
    Path("wild/model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    error = mprof("convert", "wild", "-o", "wild.onnx", code=2).stderr
    assert "its export does not compute the same" in error
    assert "max diff" in error
    assert not Path("wild.onnx").exists()


@pytest.mark.converters
@pytest.mark.public_models
def test_smollm2_has_its_hand_calculated_cost_as_onnx_and_as_gguf():
    from huggingface_hub import snapshot_download

    counts = {"prompt": 100, "generate": 2}
    (exported,) = profiler_cli.inspect(f"hf:{SMOLLM2}", quantize="int4", **counts).results
    folder = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"]))
    (gguf,) = profiler_cli.inspect(from_llama(folder, Path("model.gguf")), **counts).results
    for result, element_bytes in ((exported, 4), (gguf, 2)):
        assert result.static.trainable_parameters == 134_515_008
        assert result.static.kv_bytes_per_token == 11_520 * element_bytes
        assert result.static.macs == 134_479_872 + 34_560 * 101
    assert (exported.model.revision, exported.decoder.cache) == (folder.name, "shared")
    assert exported.decoder.bits_per_weight < 5.5
    profiler_cli.convert(f"hf:{SMOLLM2}", "export", to="onnx", quantize="int4")
    assert Path("export/tokenizer.json").read_bytes() == (folder / "tokenizer.json").read_bytes()


@pytest.mark.converters
@pytest.mark.public_models
def test_whisper_is_exported_to_a_folder_and_has_a_real_time_factor():
    profiler_cli.convert("hf:openai/whisper-tiny", "whisper", to="onnx")
    (result,) = profiler_cli.profile("whisper", generate=4, runs=1, warmup=0).results
    whole_ms = result.generation.ttft_ms + 3 * result.latency.mean_ms
    assert result.latency.real_time_factor == pytest.approx(whole_ms / 30_000)
    assert result.static.trainable_parameters == 37_760_640  # as Transformers counts them


@pytest.mark.converters
@pytest.mark.public_models
def test_a_timm_model_needs_no_function_and_no_shape():
    (result,) = profiler_cli.inspect("hf:timm/resnet18.a1_in1k").results
    assert (result.model.inputs[0].shape, result.static.macs) == ((1, 3, 224, 224), 1_814_073_344)
