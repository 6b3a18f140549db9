"""The errors that the library raises."""


class CoevoError(Exception):
    """Base of every error that the library raises."""


class SetupError(CoevoError, ValueError):
    """An option, argument, agent, policy or plugin that can't work as given."""


class StoreError(CoevoError):
    """The store can't be opened, read or written."""


class StoreUnavailable(StoreError):
    """For a reason that may pass: the store is locked, full, read-only or out of reach."""


class FeedbackError(CoevoError, ValueError):
    """Feedback that can't be taken as it is."""


class UnknownEpisode(FeedbackError):
    """Feedback for an episode that the store doesn't have, or that is in another scope."""


class ModelError(CoevoError):
    """A model could not be loaded or reached."""
