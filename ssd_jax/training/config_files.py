"""Config files: Python files with a `get_config()`."""

import os
import sys
import traceback
import types
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.runs.record import is_run
from ssd_jax.training.config import Config
from ssd_jax.training.settings import stored_config

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the repository's configs folder inside the package.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """Returns the file of each shipped config, by its name."""
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.py"))}


def config_or_stored(name: str) -> Config:
    """Returns the config that `--config` names, which may also be that of a run."""
    is_stored = name not in shipped_configs() and is_run(name)
    return stored_config(name) if is_stored else load_config(name)


def load_config(name: str | os.PathLike[str]) -> Config:
    """Returns the config of a Python file, which it runs, or the shipped one of this name.

    >>> load_config("voc").steps
    120000
    """
    shipped = shipped_configs()
    path = shipped.get(str(name), Path(name).expanduser())
    if not path.is_file():
        raise UserError(
            f"There is no config file {name}. The shipped ones are {', '.join(shipped)}."
        )
    # The module's name goes into runs, so it must not depend on where the file lies.
    is_shipped = path.resolve().parent == _SHIPPED.resolve()
    module = types.ModuleType(f"{'shipped' if is_shipped else 'config'}_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    if not is_shipped and (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # like a script, a config may import the files beside it
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
        config = module.get_config() if hasattr(module, "get_config") else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == module.__file__]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(config, Config):
        raise UserError(f"{path} needs a get_config() that returns an ssd_jax.training.Config.")
    return config
