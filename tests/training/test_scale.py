"""Real processes: many devices, many hosts, and SIGKILL."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks import stress
from ssd_jax.runs import checkpoints
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import train
from tests import tiny

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="simulates devices on a CPU"),
]


@pytest.fixture
def launch():
    started = []

    def launch(run, *arguments, devices=1, **variables):
        command = [
            sys.executable,
            "-m",
            "ssd_jax",
            "train",
            f"--config={tiny.__file__}",
            f"--workdir={run}",
        ]
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen([*command, *arguments], env=variables, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def launch_two(launch, run, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [
            f"--cluster.coordinator=127.0.0.1:{free.getsockname()[1]}",
            "--cluster.processes=2",
        ]
    return [launch(run, *cluster, f"--cluster.process={n}", *arguments) for n in (0, 1)]


def finish(process, code=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == code, output
    return output


def assert_close(run, other):
    weights = [checkpoints.restore(one).weights for one in (run, other)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5), *weights)
    losses = [[entry["loss"] for entry in read_journal(one)] for one in (run, other)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    scores = [json.loads((one / "scores.json").read_text()) for one in (run, other)]
    assert scores[0]["map_area"] > 0
    for name in ("map_area", "map_11_point", "coco_ap"):
        assert scores[0][name] == pytest.approx(scores[1][name], abs=1e-6)


def rewound(run, copy, step):
    shutil.copytree(run, copy)
    for later in (saved for saved in checkpoints.saved_steps(copy) if saved > step):
        shutil.rmtree(copy / "checkpoints" / str(later))
    return copy


def test_eight_devices_equal_one_and_checkpoints_move_both_ways(launch, tiny_run, tmp_path):
    eight, dump = tmp_path / "eight", tmp_path / "dump"
    flags = f"--xla_dump_to={dump} --xla_dump_hlo_module_re=jit_step --xla_dump_hlo_as_text"
    assert "Devices: 8 × cpu" in finish(launch(eight, devices=8, XLA_FLAGS=flags))
    assert_close(eight, tiny_run)

    (compiled,) = (path.read_text() for path in dump.glob("*after_optimizations.txt"))
    assert "u8[1,32,32,3]" in compiled
    assert "all-reduce" in compiled
    assert not re.search(r"all-reduce\(.*/while", compiled)  # matching waits for no other device
    assert not re.search(r"all-gather|all-to-all|\[8,32,32,3\]", compiled)

    train(tiny.get_config(), workdir=rewound(eight, tmp_path / "down", 2))
    assert_close(tmp_path / "down", tiny_run)
    assert "Resuming from step 4" in finish(
        launch(rewound(tiny_run, tmp_path / "up", 4), devices=8)
    )
    assert_close(tmp_path / "up", tiny_run)


def test_two_processes_equal_one_and_only_the_first_speaks(launch, tiny_run, tmp_path):
    first, second = map(finish, launch_two(launch, tmp_path / "run"))
    assert_close(tmp_path / "run", tiny_run)
    assert "on 2 hosts" in first
    assert "VOC area AP" in first
    assert "AP" not in second


def test_when_one_of_two_processes_dies_the_other_exits_and_the_run_goes_on(launch, tmp_path):
    run, arguments = tmp_path / "run", ("--config.steps=100000", "--cluster.timeout=30")
    first, second = launch_two(launch, run, *arguments)
    stress.wait_for(lambda: checkpoints.saved_steps(run), second)
    second.kill()
    assert first.wait(timeout=200) != 0

    saved = checkpoints.restore(run).step
    first, second = launch_two(launch, run, *arguments)
    stress.wait_for(lambda: max(checkpoints.saved_steps(run)) > saved, second)
    second.send_signal(signal.SIGTERM)  # a signal to either host stops both
    assert f"Resuming from step {saved}" in finish(first, 130)
    finish(second, 130)
    assert [entry["step"] for entry in read_journal(run)] == list(
        range(1, checkpoints.restore(run).step + 1)
    )


def test_a_killed_run_ends_bit_identical(tmp_path):
    arguments, rng = [f"--config={tiny.__file__}", "--config.steps=100"], random.Random(0)
    for during_save in (True, False, True):
        stress.kill_once(arguments, tmp_path / "broken", rng, during_save)
    assert max(checkpoints.saved_steps(tmp_path / "broken"), default=0) in range(4, 100)
    for name in ("broken", "unbroken"):
        train(tiny.get_config(steps=100), workdir=tmp_path / name)
    assert stress.identical(tmp_path / "broken", tmp_path / "unbroken")
    assert not stress.unfinished_saves(tmp_path / "broken")


def test_a_convolution_on_two_devices_has_no_loop_that_they_must_run_together():
    code = """
import jax, numpy as np
from flax import nnx
from ssd_jax.devices import Devices
from ssd_jax.models.layers import conv
layer = conv(64, 64, 3, rngs=nnx.Rngs(0), dtype="float32")
x = Devices().shard(np.zeros((2, 256, 256, 64), "float32"))
print(jax.jit(jax.grad(lambda layer, x: layer(x).sum())).lower(layer, x).compile().as_text())
"""
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    program = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert "all-reduce" in program and " while(" not in program
