"""mprof on a Linux machine, through a real ssh and sshd."""

import contextlib
import getpass
import json
import os
import pty
import select
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli.core.progress import ignore
from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.remote.file_cache import RemoteFileCache
from profiler_cli.devices.remote.runtime_libs import LITERT_VERSION, ONNXRUNTIME_VERSION
from profiler_cli.devices.transport import shell
from profiler_cli.devices.transport.base import TransferError
from profiler_cli.devices.transport.ssh.transport import SshTransport
from profiler_cli.graph.examples import write_example
from tests.support import language_models as lm
from tests.support.command import COMMAND, QUICK, mprof, refusal, results, start_mprof, validated
from tests.support.devices import outputs_on, workload_of
from tests.support.lab import ready
from tests.support.onnx_models import inspected, parse, tiny
from tests.support.phones import wait_until
from tests.support.ssh import DEVICE, make_key

ON_BOARD = ["--device", DEVICE, *QUICK]
#: A runner that prints nothing for ten minutes, so no broken pipe would end it.
SILENT = ["--device", DEVICE, "--runs", 2, "--warmup", 0, "--interval", "600s"]
SLEEPER = ".cache/mprof-remote/sleep"


@pytest.fixture
def link(ssh_board):
    transport = SshTransport("board", "board", ignore)
    transport.connect(0)
    yield transport
    transport.close()


def test_both_formats_give_the_local_outputs(ssh_board):
    for name in ("example:mobilenet", "example:kws"):
        workload = workload_of(write_example(name, Path()))
        (there,), (here,) = outputs_on(DEVICE, workload), outputs_on("cpu", workload)
        np.testing.assert_allclose(there, here, rtol=1e-4, atol=1e-7)
        assert np.ptp(here) > 0


def test_names_stay_text_files_stay_private_and_one_login_does_it_all(ssh_board):
    model = parse("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    model.graph.input[0].name = model.graph.node[0].input[0] = "in: $(touch made) 'é\" %41"
    location = "wé,1;`touch made`'\n.bin"
    onnx.save(model, "a b;$(x)'.onnx", save_as_external_data=True, location=location)
    ssh_board.files.mkdir(parents=True)
    ssh_board.files.chmod(0o777)
    (ssh_board.home / ".bashrc").write_text("echo Welcome; printf 'no end of line'")

    (result,) = results("profile", "a b;$(x)'.onnx", *ON_BOARD, "--processes", 2, "--per-op")
    assert (result["status"], result["model"]["path"]) == ("ok", "a b;$(x)'.onnx")
    assert (result["target"]["device"], result["latency"]["source"]) == (DEVICE, "measured")
    assert "glibc 2." in result["target"]["os_build"]
    assert [layer["op"] for layer in result["latency"]["layers"] if layer["members"]] == ["MatMul"]
    assert not list(ssh_board.folder.rglob("made"))
    assert ssh_board.logins == 1
    folders = [ssh_board.files, *(path for path in ssh_board.files.rglob("*") if path.is_dir())]
    assert {path.stat().st_mode & 0o777 for path in folders} == {0o700}

    assert mprof("devices", "clean", "--device", DEVICE).stdout.startswith("Removed ")
    assert ssh_board.stored() == []


def test_files_arrive_whole_and_are_never_taken_for_commands(link, ssh_board):
    for data in (b"", b"\x1e", b"\ntouch made\n\x1e\0" * 100_000 + b"\x1e"):
        Path("sent").write_bytes(data)
        link.push(Path("sent"), f"{ssh_board.home}/a'b", lambda sent: None)
        link.pull(f"{ssh_board.home}/a'b", Path("back"))
        assert Path("back").read_bytes() == data
    with pytest.raises(TransferError, match="No space left on device"):
        link.push(Path("sent"), "/dev/full", lambda sent: None)
    assert shell.run(link, "echo still here; exit 7") == shell.ShellResult(7, "still here")

    ssh_board.install("head", "exit 1")
    shell.run(link, "true")
    link.connect(0)
    Path("sent").write_text(f"touch {ssh_board.folder}/made\n" * 1000)
    with pytest.raises(DisconnectedError):  # noqa: PT012
        link.push(Path("sent"), f"{ssh_board.home}/b", lambda sent: None)
        shell.run(link, "true")
    assert not (ssh_board.folder / "made").exists()


def test_cores_are_pinned_and_a_timeout_leaves_no_runner(ssh_board):
    core = max(os.sched_getaffinity(0))
    with start_mprof("profile", tiny(), *SILENT, "--cores", core, "--timeout", "1.5s") as command:
        (runner,) = wait_until(ssh_board.runners)
        assert runner.cpu_affinity() == [core]
        assert "was stopped after 1.5 s" in " ".join(command.communicate()[0].split())
    assert (ssh_board.runners(), ssh_board.logins) == ([], 1)
    assert 'has no "little"' in refusal("profile", tiny(), *ON_BOARD, "--cores", "little")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_neither_a_runner_nor_the_data_outlives_the_command(number, ssh_board):
    # Under this wrapper, mprof's shell leads no process group.
    ssh_board.configure_server('ForceCommand sh -c "$SSH_ORIGINAL_COMMAND"; true')
    # A runner that prints nothing, so that no broken pipe ends it.
    ssh_board.install("env", f'cp /bin/sleep "$HOME/{SLEEPER}"; exec "$HOME/{SLEEPER}" 600')
    np.savez("data.npz", x=np.ones((4, *inspected(tiny()).model.inputs[0].shape[1:]), "float32"))
    flags = "--data", "data.npz", "--reference", tiny(), "--device", DEVICE
    with start_mprof("evaluate", tiny(), *flags) as command:
        wait_until(ssh_board.runners)
        assert any("outputs" in path.parts for path in ssh_board.stored())
        command.send_signal(number)
        assert "Traceback" not in command.communicate()[1]
    wait_until(lambda: not (ssh_board.runners() or list(ssh_board.files.rglob("unkept*"))))
    assert ssh_board.logins == 1


def test_two_computers_keep_their_temporary_files_apart(link):
    other = SshTransport("board", "board", ignore)
    other.connect(0)
    Path("model").write_text("weights")
    ours, theirs = (RemoteFileCache(each, "board", ignore) for each in (link, other))
    kept, removed = (cache.put({"m": Path("model")}, "m", keep=False) for cache in (ours, theirs))
    theirs.remove_temporary()
    other.close()
    assert (Path(kept, "m").exists(), Path(removed).exists()) == (True, False)


@pytest.mark.parametrize("silently", [False, True])
def test_a_link_cut_in_mid_sweep_loses_and_doubles_nothing(silently, ssh_board):
    Path("mprof.yaml").write_text("devices: {pi: {ssh: board, like: raspberry-pi-5}}")
    config = (
        f"models: [{tiny()}]\ndevice: pi\nthreads: [1, 2, 3]\nruns: 3\nwarmup: 0\nprocesses: 1\n"
    )
    Path("sweep.yaml").write_text(config)
    # The second runner hangs, until something ends it.
    starts = ssh_board.folder / "starts"
    ssh_board.install(
        "env",
        f'echo >>{starts}; [ $(wc -l <{starts}) = 2 ] && set -- "$@" --interval-ns=600000000000\n'
        'exec /usr/bin/env "$@"',
    )
    with start_mprof("sweep", "sweep.yaml", "-o", "out", "--format", "json") as command:
        wait_until(lambda: starts.exists() and starts.stat().st_size == 2 and ssh_board.runners())
        ssh_board.cut(silently)
        output, errors = command.communicate()
    assert command.returncode == 0, errors
    assert (ssh_board.logins, ssh_board.runners()) == (2, [])
    found = validated(output)["results"]
    assert sorted((r["target"]["threads"], r["status"]) for r in found) == [
        (threads, "ok") for threads in (1, 2, 3)
    ]
    assert all(len(samples) == 3 for r in found for samples in r["latency"]["samples_ms"])


def test_a_machine_that_does_not_come_back_is_named(ssh_board):
    with start_mprof("profile", tiny(), *SILENT, "--wait", "0s") as command:
        wait_until(ssh_board.runners)
        ssh_board.unplug()
        said = " ".join("".join(command.communicate()).split())
    assert command.returncode == 3
    assert "ssh:board was disconnected while" in said
    assert "Connection refused" in said


def test_each_failed_login_has_its_own_message(ssh_board):
    def message():
        return refusal("profile", tiny(), *ON_BOARD, code=3)

    known = (ssh_board.folder / "host_key.pub").read_text()
    ssh_board.trust("")
    assert "has an unknown host key. Run ssh board once" in message()
    assert (ssh_board.folder / "known_hosts").read_text() == ""
    ssh_board.trust(make_key("other"))
    ssh_board.configure_client("LogLevel QUIET")
    assert "has another host key than before" in message()

    ssh_board.trust(known)
    # Only a holder of this test's key gets as far as the password.
    ssh_board.configure_server(
        "PasswordAuthentication yes", "AuthenticationMethods publickey,password"
    )
    assert "asks for a password" in message()
    ssh_board.configure_server("ForceCommand echo This account is not available.")
    assert "did not start a shell: This account is not available." in message()
    ssh_board.configure_server("AuthorizedKeysFile none")
    assert "accepts none of your keys" in message()
    ssh_board.configure_server()
    ssh_board.files.parent.write_text("")
    assert "has no private folder for mprof's files: mkdir" in message()
    ssh_board.unplug()
    assert "cannot be reached: connect to host 127.0.0.1" in message()


def test_on_a_terminal_ssh_asks_its_own_questions_once(ssh_board):
    (ssh_board.folder / "key").unlink()
    (ssh_board.folder / "authorized_keys").write_text(make_key(ssh_board.folder / "key", "secret"))
    ssh_board.trust("")
    ours, theirs = pty.openpty()
    words = ["setsid", "--ctty", *COMMAND, "profile", tiny(), *ON_BOARD, "--processes", "2"]
    answers, screen = {b"(yes/no": b"yes\n", b"Enter passphrase": b"secret\n"}, b""
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs) as command:
        while command.poll() is None:
            if select.select([ours], [], [], 0.05)[0]:
                screen += os.read(ours, 4096)
            for question in [question for question in answers if question in screen]:
                # No progress bar has been drawn over the question.
                assert "━".encode() not in screen.partition(b"Logging in to ssh:board")[2]
                os.write(ours, answers.pop(question))
    os.close(ours), os.close(theirs)
    assert (command.returncode, answers, screen.count(b"Enter passphrase")) == (0, {}, 1), screen
    assert b"secret" not in screen


def test_the_users_jump_host_applies(ssh_board):
    ssh_board.configure_client("Host inner", "ProxyJump board", "RemoteCommand tmux")
    (result,) = results("profile", tiny(), "--device", "ssh:inner", *QUICK)
    assert (result["status"], ssh_board.logins) == ("ok", 2)


def test_a_full_disk_is_named_with_the_way_to_free_it(ssh_board):
    ssh_board.install("df", "echo /dev/root 1000 990 10 99% /")
    (result,) = results("profile", tiny(), *ON_BOARD, code=3)
    assert "The storage of ssh:board is full" in result["error"]
    assert result["error"].endswith("mprof devices clean --device ssh:board")


def test_a_c_library_that_is_too_old_is_named(ssh_board):
    import onnxruntime

    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    Path("newer.so").write_bytes(library.read_bytes().replace(b"GLIBC_2.14\0", b"GLIBC_2.99\0"))
    Path("pi.yaml").write_text("ssh: board\nlibraries: {onnxruntime: newer.so}")
    (result,) = results("profile", tiny(), "--device", "pi.yaml", "--trust", *QUICK, code=3)
    assert result["error"].startswith("The C library of pi (")
    assert "is too old: this run needs glibc 2.99." in result["error"]


def test_a_32_bit_system_on_a_64_bit_kernel_is_named(ssh_board):
    ssh_board.install("uname", '[ "$1" = -m ] && echo aarch64 || exec /bin/uname "$@"')
    ssh_board.install("getconf", "echo 32")
    (result,) = results("profile", tiny(), *ON_BOARD, code=3)
    assert "runs 32-bit Linux, for which onnxruntime is not published" in result["error"]


def test_a_command_from_another_machine_is_waited_for(link):
    assert link.try_lock()
    (result,) = results("profile", tiny(), *ON_BOARD, "--wait", "0s", code=3)
    assert "which another machine's mprof is using" in result["error"]
    link.unlock()
    assert results("profile", tiny(), *ON_BOARD)[0]["status"] == "ok"


def test_a_push_that_is_interrupted_leaves_no_part_of_the_file(link, ssh_board):
    def interrupt(label, fraction):
        if fraction:
            raise KeyboardInterrupt

    Path("data").write_bytes(bytes(1 << 20))
    with pytest.raises(KeyboardInterrupt):
        RemoteFileCache(link, DEVICE, interrupt).put({"data": Path("data")}, "the data")
    wait_until(lambda: not ssh_board.stored())


def test_clean_leaves_the_files_of_a_command_that_is_between_two_processes(link):
    assert link.try_lock()
    link.unlock()
    shell.run(link, f"mkdir -p {shlex.quote(link.folder)}")
    assert "Another mprof is using" in refusal("devices", "clean", "--device", DEVICE, code=3)
    assert Path(link.folder).is_dir()
    link.close()
    mprof("devices", "clean", "--device", DEVICE)
    assert not Path(link.folder).exists()


def test_no_room_is_made_while_another_computer_needs_its_files(link, monkeypatch):
    def put(transport, name):
        Path(name).write_text(name)
        cache = RemoteFileCache(transport, "board", ignore)
        assert transport.try_lock()
        with cache.in_use():
            folder = cache.put({name: Path(name)}, name)
        transport.unlock()
        return Path(folder, name)

    monkeypatch.setattr("profiler_cli.devices.remote.file_cache._MAX_KEPT_BYTES", 0)
    with contextlib.closing(SshTransport("board", "board", ignore)) as other:
        other.connect(0)
        files = [put(other, "a"), put(link, "b"), put(other, "c")]
        assert [file.exists() for file in files] == [True, True, True]
    wait_until(lambda: not link.has_other_users())
    files.append(put(link, "d"))
    assert [file.exists() for file in files] == [False, False, False, True]


def test_a_pi_that_lacks_power_is_flagged_and_not_left_to_cool(ssh_board):
    ssh_board.install("vcgencmd", "echo throttled=0x50005")
    finished = mprof("profile", tiny(), *ON_BOARD, "--format", "json")
    (result,) = validated(finished.stdout)["results"]
    assert result["latency"]["throttled"]
    assert result["latency"]["processes"][0]["after"]["throttle_causes"] == [
        "under-voltage",
        "throttled",
    ]
    assert "stronger power supply" in " ".join(result["warnings"])
    assert "cool" not in finished.stderr + " ".join(result["warnings"])


def test_throttling_that_is_over_by_the_end_of_a_process_still_repeats_it(ssh_board):
    calls = ssh_board.folder / "calls"
    ssh_board.install("vcgencmd", f"echo throttled=0x$([ -e {calls} ] && echo 8)0000; : >{calls}")
    (result,) = results("profile", tiny(), *ON_BOARD)
    (process,) = result["latency"]["processes"]
    assert (process["retries"], process["throttled"]) == (1, False)


def test_device_files_are_listed_and_gates_and_scores_run_there(ssh_board):
    destination = f"ssh://127.0.0.1:{ssh_board.port}"
    Path("mprof.yaml").write_text(f"devices: {{pi: {{ssh: '{destination}'}}}}")
    listed = json.loads(mprof("devices", "--format", "json").stdout)["devices"]
    assert [(d["name"], d["state"]) for d in listed if d["kind"] == "linux"] == [("pi", "ready")]

    model = tiny()
    mprof("profile", model, "--device", "pi", *QUICK, "--processes", 2, "-o", "base.json")
    mprof("profile", model, "--device", "pi", *QUICK, "--budget", "latency=1ns", code=1)
    compared = mprof("compare", "base.json", model, "--format", "json").stdout
    assert [r["target"]["device"] for r in validated(compared)["results"]] == ["pi", "pi"]
    (scored,) = results("evaluate", model, "--reference", model, "--device", "pi")
    assert (scored["status"], scored["target"]["device"]) == ("ok", "pi")
    assert not [path for path in ssh_board.stored() if "outputs" in path.parts]


def test_it_generates_the_tokens_of_a_loop_with_no_cache(ssh_board):
    prompt = [3, 1, 4, 1, 5]
    options = {"inputs": {"input_ids": np.array(prompt)}, "generate": 6, "runs": 2, "warmup": 0}
    (result,) = profiler_cli.profile(lm.decoder(), device=DEVICE, **options).results
    assert result.generation.tokens == lm.greedy(prompt, 6)


def test_a_labs_worker_offers_a_destination_with_a_user_in_it(ssh_board, start_lab):
    lab, name = start_lab(), f"ssh:{getpass.getuser()}@board"
    ready(lab.worker("bench", "--device", name))
    (result,) = results("profile", tiny(), "--device", name, "--scheduler", lab.address, *QUICK)
    assert (result["status"], result["target"]["host"]) == ("ok", "bench")


@pytest.mark.downloads
def test_the_aarch64_agent_runs_the_real_aarch64_runtimes(ssh_board, aarch64):
    ssh_board.install("uname", '[ "$1" = -m ] && echo aarch64 || exec /bin/uname "$@"')
    # `env` starts the agent, after its variables. Here it does what binfmt_misc would.
    variables = 'while case $1 in *=*) ;; *) false;; esac; do export "$1"; shift; done'
    ssh_board.install("env", f'{variables}; exec {shlex.join(aarch64)} "$@"')
    checks = json.loads(mprof("doctor", "--device", DEVICE, "--format", "json").stdout)["checks"]
    connect, *runs = (check["detail"] for check in checks)
    assert connect.endswith("aarch64")
    versions = [detail.rpartition("(version ")[2] for detail in runs]
    assert versions == [f"{ONNXRUNTIME_VERSION})"] * 2 + [f"{LITERT_VERSION})"] * 2
