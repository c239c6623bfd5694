"""The real pyOCD and its pack manager, with a pack server on loopback."""

import functools
import http.server
import threading
import zipfile
from pathlib import Path

import pytest

from profiler_cli.core.progress import ignore
from profiler_cli.devices.mcu.flash import Pyocd
from profiler_cli.devices.mcu.serial_port import BoardError
from tests.support.probes import attach_probes

pytestmark = pytest.mark.downloads

#: pyOCD has no option for the index's address, so its plug-in sets that.
USE_OUR_INDEX = """
import functools, cmsis_pack_manager
cmsis_pack_manager.Cache = functools.partial(cmsis_pack_manager.Cache, vidx_list={path!r})
"""
DESCRIPTION = """<package schemaVersion="1.4">
<vendor>Test</vendor><name>{name}</name><description>Chips</description><url>{url}</url>
<releases><release version="1.0.0">First</release></releases>
<devices><family Dfamily="{name}" Dvendor="Generic:5">
<processor Dcore="Cortex-M4" Dfpu="SP_FPU" Dmpu="MPU" Dendian="Little-endian"/>
<device Dname="{name}-Q"><memory id="IRAM1" start="0x20000000" size="0x8000" default="1"/></device>
</family></devices></package>"""
#: The stand-in probe's answer, which shows that pyOCD knew the target and began to flash.
REACHED_THE_PROBE = "could not flash the board: .*no power"


def publish(url, *names):
    for name in names:
        text = DESCRIPTION.format(name=name, url=url)
        Path(f"site/Test.{name}.pdsc").write_text(text)
        with zipfile.ZipFile(f"site/Test.{name}.1.0.0.pack", "w") as pack:
            pack.writestr(f"Test.{name}.pdsc", text)
    entries = "".join(
        f'<pdsc url="{url}" vendor="Test" name="{n}" version="1.0.0"/>' for n in names
    )
    index = f"<index><vendor>Test</vendor><url>{url}</url><pindex>{entries}</pindex></index>"
    Path("site/index.pidx").write_text(index)


@pytest.fixture
def flash(monkeypatch):
    """Return a function that flashes a target, with packs of its own."""
    pyocd = Pyocd(ignore)
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("data").absolute()))
    attach_probes(monkeypatch, "AAA", USE_OUR_INDEX.format(path=str(Path("indexes").absolute())))
    Path("image.bin").write_bytes(bytes(64))
    return lambda target: pyocd.flash(Path("image.bin"), target, "AAA")


@pytest.fixture
def url(flash, monkeypatch):
    """Serve the folder `site`, and return its address."""
    (site := Path("site").absolute()).mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        Path("indexes").write_text(f"{url}index.pidx")
        # A request for any other host ends at this server too.
        for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        yield url
        server.shutdown()


def test_an_index_that_lacks_the_target_is_fetched_again(flash, url):
    publish(url, "OLD1")
    with pytest.raises(BoardError, match='could not get a CMSIS pack for "new2-q"'):
        flash("new2-q")
    publish(url, "OLD1", "NEW2")
    with pytest.raises(BoardError, match=REACHED_THE_PROBE):
        flash("new2-q")
    Path("site/index.pidx").unlink()
    with pytest.raises(BoardError, match=REACHED_THE_PROBE):
        flash("new2_q")  # pyOCD's own spelling of the installed target


def test_a_pack_that_does_not_download_is_named_as_the_cause(flash, url):
    publish(url, "NEW2")
    Path("site/Test.NEW2.1.0.0.pack").unlink()
    with pytest.raises(BoardError, match="could not get a CMSIS pack"):
        flash("new2-q")
