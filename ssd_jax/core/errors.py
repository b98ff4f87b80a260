"""The error that stands for a user's mistake, as opposed to a bug."""


class UserError(Exception):
    """Raised for a wrong file, folder or setting. Commands print it without a traceback."""
