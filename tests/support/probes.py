"""Stand-in debug probes, which the real pyOCD finds as a plug-in."""

from pathlib import Path

_PLUGIN = """
import os
from pyocd.core.plugin import Plugin
from pyocd.probe.debug_probe import DebugProbe

class Probe(DebugProbe):
    vendor_name, product_name = "Test", "Probe"
    unique_id = property(lambda self: self.serial)
    get_all_connected_probes = classmethod(
        lambda cls, *_, **__: [cls(serial) for serial in os.environ["PROBES"].split()]
    )

    get_probe_with_id = classmethod(lambda cls, serial, *_: cls(serial))

    def __init__(self, serial):
        super().__init__()
        self.serial = serial

    capabilities, is_open, supported_wire_protocols, wire_protocol = set(), False, [], None

    def close(self):
        pass

    def open(self):
        raise OSError("the target has no power")

class Probes(Plugin):
    name, description, load = "test", "", lambda self: Probe
"""


def attach_probes(monkeypatch, serials, more_code=""):
    """Attach a probe with no target for each word of `serials`. pyOCD also runs `more_code`."""
    Path("plugin/probes-1.dist-info").mkdir(parents=True)
    Path("plugin/probes.py").write_text(_PLUGIN + more_code)
    Path("plugin/probes-1.dist-info/METADATA").write_text("Name: probes\nVersion: 1\n")
    Path("plugin/probes-1.dist-info/entry_points.txt").write_text(
        "[pyocd.probe]\ntest = probes:Probes"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("plugin").absolute()))
    monkeypatch.setenv("PROBES", serials)
