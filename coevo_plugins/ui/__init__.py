"""A web page on a live store, for the people who know whether an answer was right. It needs the extra `ui`."""

from coevo_plugins.ui.app import create_app

__all__ = ["create_app"]
