import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from profiler_cli import InputError
from profiler_cli.commands.sweep.config import read_config
from tests.support.command import mprof, refusal
from tests.support.onnx_models import save, tiny
from tests.support.public import ROOT

CLEAN = """models: [model.onnx]
devices: [cpu]
batch: [1, 2, 4]
threads: [1, 2]
runs: 100
budgets:
  latency: 20ms
  ram: 256kB
goal: throughput
"""
EXAMPLES = sorted((ROOT / "configs/sweeps").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _model():
    tiny()


def read(text, encoding="utf-8", path="sweep.yaml"):
    Path(path).write_bytes(text.encode(encoding))
    return read_config(Path(path))


def meaning(config):
    return config.points, config.checker, config.goal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_any_encoding_and_line_ending_gives_the_same_sweep(encoding):
    assert meaning(read(CLEAN.replace("\n", "\r\n"), encoding)) == meaning(read(CLEAN))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[1, 2, 4]", "1,2,4"),
        ("[1, 2, 4]", "1, 2, 4, 4"),
        ("[1, 2, 4]", "1 2 4"),
        ("[1, 2, 4]", "['1', \"2\", 4]"),
        ("[1, 2, 4]", "\n  - 1\n  - 2\n  - 4"),
        ("runs: 100", 'Runs: "100"  # a comment'),
        ("runs: 100", "--runs: [100]"),
        ("models: [model.onnx]", "MODEL: .\\model.onnx"),
        ("models: [model.onnx]", "models: '*.onnx'"),
        ("devices: [cpu]\n", ""),
        ("20ms", "20 ms"),
        ("20ms", "<= 0.02 S"),
        ("256kB", "256kb"),
        ("\n  latency: 20ms\n  ram: 256kB", " [latency=20ms, {RAM: 256 KB}]"),
        ("goal: throughput", "goal: Most throughput"),
        ("goal: throughput", "goal: {maximize: throughput}"),
    ],
)
def test_a_config_as_people_type_it_means_the_same(clean, typed):
    assert meaning(read(CLEAN.replace(clean, typed))) == meaning(read(CLEAN))


def test_the_points_are_every_combination():
    points = read(CLEAN.replace("[1, 2]", "4")).points
    assert [point.options for point in points] == [
        {"runs": 100, "batch": batch, "threads": 4} for batch in (1, 2, 4)
    ]
    assert points[1].settings == {"batch": "2"}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("thraeds: 2", '"thraeds" is not a known key. Did you mean "threads"?'),
        ("Model: b.onnx", '"Model" is given twice'),
        ("\tthreads: 2", "it has a tab"),
        ("threads: two", '"two" is not a whole number'),
        ("threads: [1, 0]", "threads must be a whole number from 1"),
        ("threads: []", "has no value"),
        ("runs: 1,000", "could be one number or several"),
        ("runs: 1,500", "could be one number or several"),
        ("runs: 2 500", "could be one number or several"),
        ("timeout: 1,5m", "could be one number or several"),
        ("shapes: [(1,16), (1,32)]", "splits a list at every comma"),
        ("threads:2", "with the colon and the space"),
        ("interval: 33", "with its unit"),
        ("dims: [128]", "needs its name"),
        ("inputs: gone.npy", "Cannot read --input gone.npy"),
        ("budgets: {latncy: 20ms}", 'Did you mean "latency"?'),
        ("budgets: {ram: lots}", "is not a size"),
        ("goal: thruput", 'Did you mean "throughput"?'),
        ("goal: max latency", "the other way"),
        ("exclude: {threads: 3}", 'does not set "threads"'),
        ("exclude: {models: modle.onnx}", 'Did you mean "model.onnx"?'),
        ("exclude: {models: model.onnx}", "excludes every point"),
        ("trust: true", "Add --trust"),
        ("format_version: 2", "Upgrade mprof"),
    ],
)
def test_a_mistake_gets_the_file_the_line_and_the_nearest_name(line, complaint):
    with pytest.raises(InputError, match=r"^sweep\.yaml, line 3: ") as caught:
        read(f"# a comment\nmodels: model.onnx\n{line}\n")
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("models: [model.onnx, modle.onnx]", 'no file modle.onnx. Did you mean "model.onnx"?'),
        ("devices: cpuu", 'Did you mean "cpu"?'),
        ("dims: {lenght: 8}", 'no model has the dimension "lenght". Did you mean "length"?'),
        ("shapes: {z: 1x8}", 'no model has the input "z"'),
        ("shapes: [1, 128, 224]", "no model takes a shape like 1x128x224"),
        ("signature: encode", 'no model has the signature "encode"'),
        ("accelerator: [cpu, nnapi]", "nnapi does not apply to onnxruntime on this machine"),
    ],
)
def test_a_value_that_suits_nothing_is_refused_before_anything_runs(line, complaint):
    save("g (float[1,length] x) => (float[] y) { y = Relu(x) }")
    Path("sweep.yaml").write_text(f"{line}\n" + "models: model.onnx\n" * ("models" not in line))
    message = refusal("sweep", "sweep.yaml", "-o", "out")
    assert message.startswith("Error: sweep.yaml, line 1: ")
    assert complaint in message
    assert not Path("out").exists()


def test_an_alias_bomb_and_too_many_points_are_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '1'] * 9)}]" for n in range(12)]
    with pytest.raises(InputError, match="100,000 values"):
        read("\n".join(levels))
    many = list(range(1, 1001))
    with pytest.raises(InputError, match="has 1,000,000,000 points, and the limit is 100,000"):
        read(f"models: model.onnx\nbatch: {many}\nthreads: {many}\nseed: {many}")


def test_paths_and_globs_start_from_the_configs_folder_whatever_its_name():
    Path("a [1]/deep").mkdir(parents=True)
    paths = [str(tiny(f"a [1]/{name}.onnx")) for name in ("deep/c", "m, n")]
    Path("a [1]/deep/c.onnx.data").touch()
    config = read("models: ['**/c*', 'm, n.onnx']", path="a [1]/sweep.yaml")
    assert [point.model for point in config.points] == paths


def test_named_dimensions_and_shapes_are_axes_and_can_be_excluded():
    text = """models: model.onnx
dims: {N: [1, 2], n: 5}
shapes: [[1, 8], 2x8]
interval: [none, 33 ms]
exclude:
  - {dims: {N: 2}, shapes: 2x8}
  - {dims: {N: [1, 2]}, interval: 0.033s}
"""
    assert [point.options for point in read(text).points] == [
        {"dims": {"N": n, "n": 5}, "shapes": {"": (rows, 8)}}
        for n, rows in ((1, 1), (1, 2), (2, 1))
    ]


def test_a_dry_run_lists_the_points_in_a_seeded_order_and_writes_nothing():
    def turns(text):
        Path("sweep.yaml").write_text(text)
        listed = mprof("sweep", "sweep.yaml", "-o", "out", "--dry-run", "--format", "json").stdout
        return [point["turn"] for point in json.loads(listed)["points"]]

    first = turns(CLEAN)
    assert first == turns(CLEAN) != turns(CLEAN + "order_seed: 1")
    assert first != sorted(first) == [1, 2, 3, 4, 5, 6]
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_fits_the_schema_and_runs(path, phone):
    config = yaml.safe_load(path.read_text())
    jsonschema.validate(config, json.loads(mprof("sweep", "--schema").stdout))
    quick = config | {
        "runs": 1,
        "warmup": 0,
        "interleave": False,
        "budgets": dict.fromkeys(config.get("budgets", ()), "9s"),
    }
    Path("quick.yaml").write_text(yaml.safe_dump(quick))
    assert len(read_config(path).points) == len(read_config(Path("quick.yaml")).points)
    assert "Pareto front" in mprof("sweep", "quick.yaml", "-o", "out").stdout


def test_the_schema_flags_an_unknown_key():
    schema = json.loads((ROOT / "docs/sweep.schema.json").read_text())
    with pytest.raises(jsonschema.ValidationError, match="thraeds"):
        jsonschema.validate({"models": "m.onnx", "thraeds": 2}, schema)


@pytest.mark.slow
def test_a_sweep_may_have_100_000_points_and_no_more():
    def grid(threads, seeds):
        return f"models: model.onnx\nthreads: {[*range(1, threads + 1)]}\nseed: {[*range(seeds)]}"

    exclusions = "".join(f"\n- {{threads: {1 + n % 100}, seed: {n}}}" for n in range(300))
    assert len(read(f"{grid(100, 1000)}\nexclude:{exclusions}").points) == 100_000 - 300
    with pytest.raises(InputError, match="has 100,001 points"):
        read(grid(11, 9091))


@pytest.mark.parametrize("name", ["a" * 300, "a" * 300 + ".py:build"], ids=["file", "function"])
def test_a_name_too_long_for_the_file_system_is_refused_with_its_line(name):
    with pytest.raises(InputError, match=r"sweep\.yaml, line 1: "):
        read(f"models: {name}")


@pytest.mark.parametrize(
    ("text", "kept"), [("[a, b]", ["a,b"]), ("a, b", ["a, b"]), ("[none, [a, b]]", [None, "a,b"])]
)
def test_the_layers_to_keep_in_float_belong_to_each_point_unless_they_are_nested(text, kept):
    Path("sweep.yaml").write_text(f"models: example:kws\nquantize: dynamic\nkeep_float: {text}")
    points = read_config(Path("sweep.yaml"), {}).points
    assert [point.options.get("keep_float") for point in points] == kept
