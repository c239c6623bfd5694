import pytest

from profiler_cli.core.record import BatchTrial
from profiler_cli.measure.timing.batch_search import MAX_BATCH, next_batch
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import save, tiny

MIB = 1 << 20


def search(peak_of, limit):
    trials = []
    while batch := next_batch(trials, limit):
        fits = peak_of(batch) <= limit
        peak = peak_of(batch) if fits else None
        trials.append(BatchTrial(batch, "ok" if fits else "out_of_memory", peak, None))
    return trials, max((trial.batch for trial in trials if trial.status == "ok"), default=None)


@pytest.mark.parametrize(
    ("peak_of", "largest"),
    [
        (lambda n: 100 + 30 * n, 30),
        (lambda n: 100 + n, 900),
        (lambda n: 100 + n * n, 30),
        (lambda n: 100 * 2 ** (n // 10), 39),
        (lambda n: 100 + 900 * n, 1),
        (lambda n: 2000, None),
        (lambda n: 100, MAX_BATCH),
    ],
)
def test_the_search_finds_the_largest_batch_in_few_trials(peak_of, largest):
    trials, found = search(peak_of, 1000)
    assert found == largest
    assert len(trials) <= 17
    assert len({trial.batch for trial in trials}) == len(trials)


def test_memory_that_grows_evenly_is_never_overshot_by_more_than_an_item():
    trials, _ = search(lambda n: 100 + 30 * n, 1000)
    assert max(trial.batch for trial in trials) == 31


def hungry():
    """Save a model whose output takes 32 MiB an item."""
    text = """g (float[N,4096,1] x) => (float[N,4096,2048] y) <int64[3] s = {1, 1, 2048}> {
        y = Expand(x, s)
    }"""
    return save(text)


@pytest.mark.slow
def test_batch_max_keeps_a_real_runner_under_the_limit():
    found = results("profile", hungry(), "--batch", "max", "--max-memory", "300MiB", *QUICK)
    search = found[0]["batch_search"]
    batches = [result["target"]["batch"] for result in found]
    assert 2 <= search["largest"] == batches[-1] < 300 / 32
    assert {trial["batch"]: trial["status"] for trial in search["trials"]}[batches[-1] + 1] == (
        "out_of_memory"
    )
    assert all(result["footprint"]["peak_rss_bytes"] <= 300 * MIB for result in found)
    fastest = max(found, key=lambda result: result["latency"]["throughput_per_s"])
    assert search["fastest"] == fastest["target"]["batch"]


def test_a_runner_over_the_limit_is_stopped_long_before_it_has_all_that_it_wants():
    (result,) = results("profile", hungry(), "--batch", 200, "--max-memory", "200MiB", code=3)
    assert result["status"] == "out_of_memory"
    assert "GiB" not in result["error"]  # it wants 6.25


def test_when_no_batch_fits_the_result_says_so():
    out = mprof("profile", hungry(), "--batch", "max", "--max-memory", "10MiB", code=3).stdout
    assert "--max-memory allows 10.0 MiB" in " ".join(out.split())


@pytest.mark.slow
def test_a_phone_is_searched_by_its_runners_peak(phone):
    flags = ("--device", "pixel6", "--batch", "max", "--max-memory", "200MiB", *QUICK)
    found = results("profile", hungry(), *flags)
    assert 1 <= found[-1]["batch_search"]["largest"] < 200 / 32


def test_inspect_cannot_search():
    assert 'Use "mprof profile"' in refusal("inspect", tiny(), "--batch", "max")
