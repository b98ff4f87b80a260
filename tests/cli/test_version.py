import tomllib
from pathlib import Path

import pytest

from ssd_jax.cli.main import main


def test_version(capsys):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"ssd-jax {project['version']}\n"
