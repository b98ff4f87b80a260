"""The error that stands for a user's mistake, as opposed to a bug."""


class UserError(Exception):
    """A wrong file, folder or setting. Commands print its message alone, with no traceback."""
