import pytest

from profiler_cli.core.units import (
    format_bytes,
    format_count,
    format_number,
    parse_bandwidth,
    parse_count,
    parse_rate,
    parse_seconds,
    parse_shape,
    parse_whole,
)


@pytest.mark.parametrize(
    "text", ["1x3x8", "1X3X8", "1, 3, 8", "[1,3,8]", "(1, 3, 8)", "1\u00d73\u00d78"]
)
def test_a_shape_as_people_write_it(text):
    assert parse_shape(text) == (1, 3, 8)


@pytest.mark.parametrize("text", ["33ms", "33 MS", "0.033s", ".033 s", "33000us", "33000µs"])
def test_a_duration_as_people_write_it(text):
    assert parse_seconds(text) == pytest.approx(0.033)


def test_figures_keep_three_digits_and_roll_over_to_the_next_unit():
    assert list(map(format_number, (0.012345, 9.996, 1234.5))) == ["0.0123", "10.0", "1,234"]
    assert list(map(format_count, (999, 999_999, 4_089_184_256))) == ["999", "1.00 M", "4.09 G"]
    assert list(map(format_bytes, (1023, 16_000, 2**20 - 1))) == ["1023 B", "15.6 KiB", "1.00 MiB"]


@pytest.mark.parametrize("text", ["4 TFLOP/s", "4TFLOPS", "4 tops", "4,000 GOP/s", "2 TMAC/s"])
def test_a_rate_as_people_write_it(text):
    assert parse_rate(text) == 4e12


@pytest.mark.parametrize("text", ["1.25 GB/s", "1,250 MBps", "10 Gbit/s", "10Gb/s", "10 gbps"])
def test_a_bandwidth_in_bytes_or_in_bits(text):
    assert parse_bandwidth(text) == 1.25e9


@pytest.mark.parametrize("text", ["10 gb/s", "10 GBPS"])
def test_a_bandwidth_that_could_be_either_is_refused(text):
    with pytest.raises(ValueError, match="bits or bytes"):
        parse_bandwidth(text)


@pytest.mark.parametrize("parse", [parse_whole, parse_shape, parse_count, parse_rate])
@pytest.mark.parametrize("text", ["9" * 400, "9" * 10**6, "1,000 x"], ids=len)
def test_a_refusal_quotes_what_was_typed_however_long(parse, text):
    with pytest.raises(ValueError, match="is not a") as refusal:
        parse(text)
    assert str(refusal.value).startswith(f'"{text}"')
