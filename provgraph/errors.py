"""The exceptions that provgraph raises on purpose."""


class ProvgraphError(Exception):
    """A failure whose message is all that the user needs; the CLI shows no traceback."""


class InputError(ProvgraphError, ValueError):
    """A file, table or setting cannot be used. The message names it and the cause."""


class TrainingError(ProvgraphError, RuntimeError):
    """Training diverged."""
