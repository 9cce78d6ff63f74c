"""The errors and warnings that users see."""


class InputError(ValueError):
    """The data, a setting or a stored result is not usable. The message names the cause."""


class RunError(RuntimeError):
    """The input is fine, but the cluster or the disk kept the run from finishing."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance. Its plan is feasible and its gap is true."""
