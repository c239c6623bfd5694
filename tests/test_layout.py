"""Rules of the architecture that the import contract cannot state."""

import re
from collections import Counter

from tests.support.public import ROOT

SOURCES = {
    path.relative_to(ROOT / "profiler_cli").as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "profiler_cli").rglob("*.py")
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_only_the_drivers_test_a_devices_kind():
    testers = files_with(r"info\.kind (==|!=|in|not in) ")
    assert {name for name in testers if not name.startswith("devices/")} == set()


def test_only_the_executor_and_a_labs_worker_take_the_device_lock():
    takers = files_with(r"(?<!def )\bdevice_lock\(")
    assert takers == {"measure/timing/executor.py", "measure/lab/rpc_server.py"}


def test_no_two_public_classes_share_a_name():
    names = Counter(re.findall(r"^class ([A-Z]\w*)", "".join(SOURCES.values()), re.M))
    assert [name for name, count in names.items() if count > 1] == []
