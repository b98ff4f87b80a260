import pytest

from ssd_jax.cli import predict as command
from ssd_jax.cli.main import main
from tests.results.blocks import BlockFinder


@pytest.fixture
def finder(monkeypatch):
    finder = BlockFinder()
    monkeypatch.setattr(command.Predict, "load", lambda *_: finder)
    monkeypatch.setattr(command, "read_record", lambda _: {})
    monkeypatch.setattr(command, "start_jax", lambda: None)
    return finder


@pytest.fixture
def predict(finder, capsys, tmp_path, monkeypatch):
    """Runs `ssd-jax predict RUN ...` in `tmp_path`, and returns all that it said."""
    monkeypatch.chdir(tmp_path)

    def predict(*words, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(["predict", "run", *map(str, words)])
        code, said = stopped.value.code, capsys.readouterr()
        assert (1 if isinstance(code, str) else code) == status, code
        assert "Traceback" not in str(code)
        return f"{said.out}{said.err}{code}"

    return predict
