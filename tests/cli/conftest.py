import pytest

from ssd_jax.cli.main import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert bool(stopped.value.code) == fails, stopped.value.code
        return f"{output.err}{stopped.value.code}" if fails else output.out

    return command
