"""The cycle model against times measured on real boards, for the very same firmware.

The images are Bosch's entries in MLPerf Tiny 1.1, under closed/bosch/code in the repository
mlcommons/tiny_results_v1.1.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import profiler_cli
from benchmarks import Row, only_result
from bootstrap import ROOT

_MODELS = {"ad": "ad01", "kws": "kws", "ic": "resnet8", "vww": "vww"}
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


class _PublishedBoard(NamedTuple):
    device_file: str
    #: The median inferences a second, in the order of _MODELS.
    rates: tuple[float, ...]
    #: None asks only that the reported range holds the measured time.
    max_error: float | None


_BOARDS = {
    "L4R5": _PublishedBoard("like: nucleo-l4r5zi", (176.699, 15.954, 5.586, 5.533), 0.1),
    "U575": _PublishedBoard("like: nucleo-u575zi", (262.993, 25.166, 8.493, 8.715), 0.15),
    "G0B1": _PublishedBoard("like: nucleo-g0b1re", (21.484, 1.472, 0.599, 0.535), 0.15),
    "F746": _PublishedBoard(_F746_DISCOVERY, (587.335, 54.293, 16.242, 17.490), None),
    "H7A3": _PublishedBoard(_H7A3, (737.281, 67.956, 21.353, 22.906), None),
}


def run(images: Path, folder: Path) -> Iterator[Row]:
    """Yield the modelled and the measured time of each published image in a folder."""
    if not (found := _find_images(images)):
        sys.exit(f"{images} has no image whose path names one of {', '.join(_BOARDS)}.")
    for (chip, benchmark), image in found.items():
        board, device = _BOARDS[chip], folder / f"{chip}.yaml"
        (folder / "image.bin").write_bytes(image.read_bytes())
        # This one image never converts its input, so its score is wrong on a real board too.
        is_checked = (chip, benchmark) != ("H7A3", "ad")
        firmware = f"protocol: mlperf\nimage: image.bin\ncheck_outputs: {is_checked}"
        device.write_text(f"{board.device_file}\n{firmware}\n")
        model = ROOT.parent / f"shared/models/{_MODELS[benchmark]}_int8.tflite"
        record = profiler_cli.profile(model, device=device, emulate=True, runs=4, processes=1)
        result, name = only_result(record), f"{chip}, {benchmark}"
        measured_ms = 1000 / board.rates[list(_MODELS).index(benchmark)]
        if not (result.latency and result.latency.range_ms):
            yield Row(name, str(result.error), f"{measured_ms:.2f} ms", "", "", False)
            continue
        ms, (low_ms, high_ms) = result.latency.mean_ms, result.latency.range_ms
        error = ms / measured_ms - 1
        target = (
            f"{board.max_error:.0%}" if board.max_error else f"{low_ms:.3g} to {high_ms:.3g} ms"
        )
        is_met = low_ms <= measured_ms <= high_ms and abs(error) <= (board.max_error or 1)
        yield Row(name, f"{ms:.2f} ms", f"{measured_ms:.2f} ms", f"{error:+.1%}", target, is_met)


def _find_images(folder: Path) -> dict[tuple[str, str], Path]:
    """Tell each image's chip and benchmark from its path, which is as published or flat."""
    folder = next((each for each in (folder / "closed/bosch", folder) if each.is_dir()), folder)
    paths = [path for path in sorted(folder.rglob("*.bin")) if "energy" not in path.name]
    found = {}
    for chip in _BOARDS:
        for benchmark in _MODELS:
            for path in paths:
                text = str(path.absolute().relative_to(folder.absolute().parent)).lower()
                if chip.lower() in text and benchmark in re.findall(r"[a-z]+", text):
                    found[chip, benchmark] = path
    return found
