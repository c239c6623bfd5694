import pytest

from profiler_cli.analysis.estimate.training.options import EXCHANGES, NETWORKS, exchange_ms


@pytest.mark.parametrize(
    ("exchange", "workers", "ms"),
    [
        ("one-to-all", 2, 160),
        ("one-to-all", 8, 14 * 80),
        ("tree", 8, 6 * 80),
        ("tree", 5, 6 * 80),
        ("butterfly", 8, 3 * 80),
        ("butterfly", 5, (1 + 2 + 1) * 80),
        ("ring", 2, 80),
        ("ring", 8, 14 * 10),
    ],
)
def test_100_mb_take_80_ms_each_time_that_they_cross_10_gbit_ethernet(exchange, workers, ms):
    assert exchange_ms(exchange, workers, 100_000_000, NETWORKS["ethernet"]) == pytest.approx(ms)


@pytest.mark.parametrize("exchange", EXCHANGES)
def test_one_worker_exchanges_nothing(exchange):
    assert exchange_ms(exchange, 1, 100_000_000, 1e9) == 0
