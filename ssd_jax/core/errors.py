"""The error that stands for a user's mistake, as opposed to a bug, and advice to put in it."""


class UserError(Exception):
    """Raised for a wrong file, folder or setting. Commands print it without a traceback."""


def how_to_install(extra: str) -> str:
    """Returns the sentence that tells a user how to install one of the package's extras."""
    return f'Install ssd-jax with its {extra} extra: pip install ".[{extra}]" in its checkout.'
