"""The progress bar of a verbose fit."""

import warnings

from tqdm import TqdmWarning

from theano_wrapper.training.loop import Outcome, fit
from theano_wrapper.training.session import Session
from theano_wrapper.training.sources import Source

# In a notebook without widgets, tqdm warns on import before falling back on its text bar.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm


class _Bar(tqdm):
    # tqdm's monitor is a thread that would outlive the fit.
    monitor_interval = 0


def fit_with_progress(session: Session, source: Source, epochs: int, every: int) -> Outcome:
    """Run the fit loop, refreshing the losses every ``every`` epochs, and say how it ended."""
    with _Bar(total=epochs, unit="epoch") as bar:

        def show(outcome: Outcome) -> None:
            histories = {"train": outcome.train_loss, "validation": outcome.valid_loss}
            bar.set_postfix({k: v[-1] for k, v in histories.items() if v}, refresh=False)
            bar.update(outcome.epochs - bar.n)

        outcome = fit(session, source, epochs, show, every)
        show(outcome)
    if outcome.converged:
        print(f"Training converged after {outcome.epochs} epochs.")
    elif outcome.error is None:
        print(f"Training reached the maximum number of iterations ({epochs}).")
    return outcome
