import pytest

from profiler_cli.core.record import BudgetVerdict, Comparison, LatencyRatio
from profiler_cli.report.verdicts import budget_text, change_text


@pytest.mark.parametrize(
    ("ratio", "interval", "text"),
    [
        (0.5, (0.4, 0.625), "B is 2.00x faster than A (95% CI: 1.60x to 2.50x)."),
        (1.052, (1.02, 1.25), "B is 1.052x slower than A (95% CI: 1.020x to 1.25x)."),
        (
            1.2,
            (0.8, 2),
            "No clear difference. B's time over A's is 1.20x (95% CI: 0.80x to 2.00x).",
        ),
        (0.25, None, "B is 4.00x faster than A. One process gives no confidence interval."),
    ],
)
def test_a_change_is_a_factor_in_its_own_direction(ratio, interval, text):
    latency = LatencyRatio(1, ratio, ratio, interval, 0.95, "paired", "median")
    assert change_text(Comparison(0, 1, {}, latency)) == text


def test_a_budget_that_is_not_checked_says_so_first_and_keeps_its_value():
    verdict = BudgetVerdict("macs", "count", 40, False, 32, False, "The count is partial.")
    assert budget_text(verdict) == (
        "Budget `macs` not checked: the count is partial. "
        "For reference, macs is 32, and the limit is 40."
    )
