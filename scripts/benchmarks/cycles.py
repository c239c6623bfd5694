"""The cycle model against times measured on real boards, for the very same firmware.

The images are entries in the repositories mlcommons/tiny_results_v1.1 and v1.2. For each, by its
hash, published_times.tsv has the median rate from its performance/results.txt there.
"""

import csv
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import profiler_cli
from benchmarks import Row, only_result
from bootstrap import ROOT

_MODELS = {"ad": "ad01", "kws": "kws", "ic": "resnet8", "vww": "vww"}
_SINGLE_BANK = """like: nucleo-l4r5zi
flash_timing:
  wait_states: 5
  line: 16 B
  prefetch: {register: 0x40022000, bit: 8}
  code_cache: {size: 1 KiB, line: 32 B, ways: 32, register: 0x40022000, bit: 9, on_at_reset: true}
  data_cache: {size: 256 B, line: 32 B, ways: 8, register: 0x40022000, bit: 10, on_at_reset: true}
"""
_H7A3 = """like: nucleo-h743zi
setup: []
flash_timing:  # 6 wait states, and a line's other transfers
  wait_states: 11
  line: 32 B
  code_cache: {size: 16 KiB, ways: 2, register: 0xE000ED14, bit: 17}
  data_cache: {size: 16 KiB, ways: 4, register: 0xE000ED14, bit: 16}
hardware:
  soc: STM32H7A3ZI
  clusters: [{core: Cortex-M7, count: 1, clock: 280 MHz}]
  ram:
    - {name: ITCM, address: 0x00000000, size: 64 KiB}
    - {name: DTCM, address: 0x20000000, size: 128 KiB}
    - {name: AXI SRAM, address: 0x24000000, size: 1 MiB}"""
_F746_DISCOVERY = """like: nucleo-f746zg
uart: {kind: stm32f7, address: 0x40011000, clock: 108 MHz, interrupt: 37}"""
#: Each board's device file and largest error. None asks only that the range holds the time.
_BOARDS = {
    "L4R5": ("like: nucleo-l4r5zi", 0.1),
    "L4R5 single-bank": (_SINGLE_BANK, 0.1),
    "U575": ("like: nucleo-u575zi", 0.15),
    "G0B1": ("like: nucleo-g0b1re", 0.15),
    "F746": (_F746_DISCOVERY, None),
    "H7A3": (_H7A3, None),
}
#: This image never converts its input, so its score is wrong on a real board too.
_UNCHECKED = ("H7A3", "Bosch 1.1", "ad")


def run(images: Path, folder: Path) -> Iterator[Row]:
    """Yield the modelled and the measured time of each published image in a folder."""
    found = {
        hashlib.sha256(path.read_bytes()).hexdigest()[:16]: path for path in images.rglob("*.bin")
    }
    with Path(__file__).with_name("published_times.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["sha256"] in found]
    if not rows:
        sys.exit(f"{images} has none of the images that docs/reference/performance.md names.")
    for row in rows:
        key = row["board"], row["entry"], row["benchmark"]
        (text, max_error), device = _BOARDS[row["board"]], folder / "published.yaml"
        (folder / "image.bin").write_bytes(found[row["sha256"]].read_bytes())
        firmware = f"protocol: mlperf\nimage: image.bin\ncheck_outputs: {key != _UNCHECKED}"
        device.write_text(f"{text}\n{firmware}\n")
        model = ROOT.parent / f"shared/models/{_MODELS[row['benchmark']]}_int8.tflite"
        record = profiler_cli.profile(model, device=device, emulate=True, runs=4, processes=1)
        result, name = only_result(record), ", ".join(key)
        measured_ms = 1000 / float(row["inferences_per_s"])
        if not (result.latency and result.latency.range_ms):
            yield Row(name, str(result.error), f"{measured_ms:.2f} ms", "", "", False)
            continue
        ms, (low_ms, high_ms) = result.latency.mean_ms, result.latency.range_ms
        error = ms / measured_ms - 1
        target = f"{max_error:.0%}" if max_error else f"{low_ms:.3g} to {high_ms:.3g} ms"
        is_met = low_ms <= measured_ms <= high_ms and abs(error) <= (max_error or 1)
        yield Row(name, f"{ms:.2f} ms", f"{measured_ms:.2f} ms", f"{error:+.1%}", target, is_met)
