"""The exceptions and warnings that the package raises."""


class DivergenceError(ValueError, ArithmeticError):
    """Training blew up. The model keeps its last good parameters.

    Examples
    --------
    >>> from theano_wrapper import DivergenceError
    >>> issubclass(DivergenceError, ValueError)
    True
    """


class ShapeError(ValueError, RuntimeError):
    """Arrays or models do not fit together. Also a ``RuntimeError``, which bob programs catch."""


class NonFiniteError(ValueError):
    """Input holds NaN or infinity."""


class UnsupportedGraphError(NotImplementedError):
    """A graph holds an operation that the chosen back end or format cannot express."""


class FallbackWarning(UserWarning):
    """A graph runs through PyTensor, because the native back end cannot lower it."""


def unsized(model: object) -> ValueError:
    """Return the error for a model whose sizes its first fit has yet to set."""
    return ValueError(f"This {type(model).__name__} has no size yet. Give it one, or fit it.")


def too_few_rows(count: int) -> ValueError:
    """Return the error for data that cannot spare any validation rows."""
    return ValueError(
        f"Too few rows to hold some out for validation: n_samples={count}. "
        "Give more rows, or pass X_val and y_val."
    )
