"""What every command shares: its version, its streams and Ctrl-C."""

import gc
import importlib.metadata
import io
import signal
import subprocess
import sys
import time
import types

import pytest

from ssd_jax.cli import main as cli
from ssd_jax.cli.main import main


@pytest.fixture
def exit_code_of(monkeypatch):
    """Runs a function as a command."""

    def exit_code_of(function):
        command = types.SimpleNamespace(parse=lambda _: types.SimpleNamespace(run=function))
        monkeypatch.setitem(sys.modules, "ssd_jax.cli.fake", types.SimpleNamespace(Fake=command))
        monkeypatch.setattr(cli, "COMMANDS", ["fake"])
        with pytest.raises(SystemExit) as stopped:
            main(["fake"])
        return stopped.value.code

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield exit_code_of
    signal.signal(signal.SIGINT, earlier)


def test_the_version_needs_no_installed_package(capsys, monkeypatch):
    installed = importlib.metadata.version("ssd-jax")
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **_: iter(()))
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"ssd-jax {installed}\n"


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "ascii"])
def test_a_pipe_that_lacks_a_character_gets_its_escape(encoding, exit_code_of, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert not exit_code_of(lambda: print("猫 3×3", flush=True))
    assert sys.stdout.buffer.getvalue().startswith(rb"\u732b 3")


def test_jax_is_not_imported_before_ctrl_c_is_set_up():
    code = "import sys, ssd_jax.cli.main; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_ctrl_c_in_an_import_waits_for_its_end(exit_code_of, tmp_path, monkeypatch):
    (tmp_path / "interrupted.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    monkeypatch.syspath_prepend(tmp_path)

    def command():
        importlib.import_module("interrupted")
        for _ in range(1000):
            time.sleep(0.01)

    assert exit_code_of(command) == 130
    assert sys.modules.pop("interrupted")


def test_ctrl_c_in_the_garbage_collector_is_not_lost(exit_code_of):
    def interrupt_once(*_):
        gc.callbacks.remove(interrupt_once)
        signal.raise_signal(signal.SIGINT)

    def command():
        gc.callbacks.append(interrupt_once)
        gc.collect(0)
        for _ in range(1000):
            time.sleep(0.01)

    assert exit_code_of(command) == 130
