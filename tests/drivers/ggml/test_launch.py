import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from cgla.drivers import DeviceError, open_device
from cgla.drivers._ggml.launch import Interrupted, launch
from cgla.drivers._ggml.server import Server
from cgla.drivers._host import programs as _programs
from cgla.drivers._host.errors import CglaError

PROGRAM = Path(__file__).parents[2] / "ggml_program.py"


def whisper_prefix():
    return _programs.find("whisper-cli").path.resolve().parent.parent


def llama_prefix():
    return _programs.find("llama-completion").path.resolve().parent.parent


# llama.cpp has ggml's later layout, which the quick tests reach through `cgla generate`.
@pytest.fixture(params=[whisper_prefix, pytest.param(llama_prefix, marks=pytest.mark.slow)])
def program(request):
    return [sys.executable, str(PROGRAM), str(request.param())]


@pytest.fixture
def server():
    with open_device("model", units=4) as device:
        yield Server(device)


def test_strides_batches_and_empty_operands_agree_with_the_cpu(program, server):
    launch([*program, "shapes"], server, patience=300)
    macs = 5 * 3 * 27 + 300 * 200 * 40 + 12 * 7 * 3 * 64 + 2 * 9 * 4 * 16
    assert server.device.counters.macs == macs
    # The program's check on the CPU alone never asks the plug-in, and is still counted.
    assert server.recorder.macs == {"lane": macs, "host": macs}
    assert server.recorder.profile().cycles == server.device.counters.cycles


def test_only_weights_are_uploaded_and_once_for_each_model(program, server):
    with mock.patch.object(server.device, "upload", wraps=server.device.upload) as upload:
        launch([*program, "rewritten"], server, patience=300)
    assert [call.args[1] for call in upload.call_args_list] == ["q8_0", "q8_0"]
    calls = {op.weights: n for op, n in server.trace().ops.items() if op.where == "lane"}
    assert calls == {False: 2, True: 6}


def test_weights_are_uploaded_again_after_each_kind_of_write(program, server):
    with mock.patch.object(server.device, "upload", wraps=server.device.upload) as upload:
        launch([*program, "rewritten_in_place"], server, patience=300)
    assert [call.args[0].shape[-2] for call in upload.call_args_list] == [64, 4, *[64] * 6]


def test_a_refused_matmul_leaves_its_weights_usable(program, server, capsys):
    matmul = server.device.matmul

    def refuse_one_row(w, x, type):
        if x.shape[-2] == 1:
            raise ValueError("too thin")
        return matmul(w, x, type)

    with mock.patch.object(server.device, "matmul", refuse_one_row):
        launch([*program, "same_weights"], server, patience=300)
    assert server.recorder.macs == {"lane": 4 * 4 * 32, "host": (2 + 6) * 4 * 32}
    assert capsys.readouterr().err.count("too thin") == 1


def test_the_cpu_offers_no_buffer_type_that_repacks_weights(program, server):
    launch([*program, "repacking"], server, patience=300)
    alone = subprocess.run([*program, "repacking"], capture_output=True, timeout=300)
    assert b"AssertionError" in alone.stderr


def test_a_program_that_ignores_ctrl_c_is_ended(server, monkeypatch):
    monkeypatch.setitem(launch.__globals__, "GRACE", 0.1)
    argv = [sys.executable, PROGRAM, whisper_prefix(), "serve", "ignore"]

    def interrupt(output):
        if b"\n" in output:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted) as ending:
        launch(argv, server, patience=300, on_output=interrupt, pass_interrupt=True)
    assert ending.value.exit_status == 130
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("scenario", "macs", "warning"),
    [
        ("no_kernel", (4 + 6) * 2 * 256, "no kernel for tq2_0"),
        ("fused_attention", 2 * 3 * 5 * (64 + 64), "fused attention"),
    ],
)
def test_host_macs_are_counted_and_named_once(program, server, capsys, scenario, macs, warning):
    launch([*program, scenario], server, patience=300)
    assert server.recorder.macs == {"lane": 0, "host": macs}
    assert capsys.readouterr().err.count(warning) == 1


def test_all_ops_need_their_features():
    with open_device("model", units=4, features=["bits"]) as device:
        with pytest.raises(CglaError, match="features bits and compare"):
            Server(device, takes_all_ops=True)


def test_every_process_of_a_script_is_served(program, server):
    command = shlex.join([*program, "rewritten"])
    launch(["sh", "-c", f"{command} & {command} && wait $!"], server, patience=300)
    assert server.recorder.macs["lane"] == 2 * 8 * 4 * 2 * 32


def test_a_death_in_mid_run_names_the_signal(program, server):
    with pytest.raises(CglaError, match="ended by signal 9") as failure:
        launch([*program, "crash"], server, patience=300)
    assert failure.value.exit_status == 137
    assert server.recorder.macs["lane"] > 0


def test_a_device_fault_comes_through(program, server):
    with mock.patch.object(server.device, "matmul", side_effect=DeviceError("bus error")):
        with pytest.raises(DeviceError, match="bus error"):
            launch([*program, "shapes"], server, patience=300)


def test_a_plugin_that_does_not_load_is_a_failure_and_shows_no_results(server):
    output = []
    with pytest.raises(CglaError, match="echo did not load the plug-in"):
        launch(["echo", "from the CPU"], server, patience=300, on_output=output.append)
    assert output == []


def test_a_hung_program_is_ended(server):
    with pytest.raises(CglaError, match=r"sleep did nothing for 0\.2 s"):
        launch(["sleep", "600"], server, patience=0.2)


@pytest.mark.parametrize(
    ("version", "warned"), [("0.9.5", False), ("0.21.0", False), ("1.0", True)]
)
def test_an_unknown_ggml_gets_a_warning(server, capsys, version, warned):
    server.greet(version)
    assert (f"ggml {version}" in capsys.readouterr().err) == warned
