"""The errors that the library raises."""


class CoevoError(Exception):
    """Base of every error that the library raises."""


class SetupError(CoevoError, ValueError):
    """An option, argument, agent, policy or plugin that can't work as given."""


class StoreError(CoevoError):
    """The store can't be opened, read or written."""


class StoreUnavailable(StoreError):
    """The store can't be used for now: it is locked, full, read-only or unreachable. A retry may work."""


class FeedbackError(CoevoError, ValueError):
    """The feedback is invalid, and was not recorded."""


class UnknownEpisode(FeedbackError):
    """Feedback for an episode that the store doesn't have, or that is in another scope."""


class ModelError(CoevoError):
    """A model could not be loaded or reached."""
