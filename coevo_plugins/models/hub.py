"""Loading from the Hugging Face hub."""

import threading
from collections.abc import Callable
from typing import Any

from coevo_plugins import forks

_loading = threading.Lock()  # transformers switches global state while it builds a model


def from_cache_first(load: Callable[..., Any]) -> Any:
    """Ask the network only for what isn't on disk, and keep loading bars out of the application's output."""
    from transformers.utils import logging

    with forks.delayed(), _loading:
        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            return load(local_files_only=True)
        except Exception:
            if bars:
                logging.enable_progress_bar()  # a download is worth watching
            return load()
        finally:
            if bars:
                logging.enable_progress_bar()
