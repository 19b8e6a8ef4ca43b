"""What cellgaps raises and warns of."""


class InputError(ValueError):
    """The data, a file or an option cannot be used. The message names the cause and the place."""


class ForkError(RuntimeError):
    """The call cannot work in this forked process."""


class ConvergenceWarning(UserWarning):
    """A result was returned, but its computation had not settled."""
