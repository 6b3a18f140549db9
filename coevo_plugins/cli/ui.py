"""`coevo ui`."""

import secrets
import socket
import threading
from contextlib import suppress
from typing import Annotated

from typer import Option

from coevo_plugins.cli.shared import Store, opened
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.errors import CoevoError, SetupError

_PORT = 8765


def ui(
    store: Store,
    port: Annotated[int | None, Option(min=0, max=65535, help=f"By default {_PORT}, or any that is free.")] = None,
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to use, as for redaction.")] = None,
) -> None:
    """Serve a web page on this machine, to review tasks, edit rules and undo changes. It runs until Ctrl-C."""
    try:
        import uvicorn

        from coevo_plugins.ui import create_app
    except ImportError as error:
        raise SetupError(f"The page needs the extra [ui] of coevo-plugins: {error}") from None
    with opened(store, plugins=plugin or ()) as evolution, _listening(port) as listener:
        app = create_app(evolution, token=(token := secrets.token_urlsafe(24)))
        threading.Thread(target=_prepare_search, args=(evolution,), daemon=True).start()
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/?token={token}", flush=True)
        print("Whoever has this address can read and change the store. Ctrl-C stops it.", flush=True)
        with suppress(KeyboardInterrupt):  # with no log of requests, which would hold the token and what was searched
            uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise SetupError(f"Can't listen on port {port}: {error.strerror}. Choose another --port.") from None


def _prepare_search(evolution: Evolution) -> None:
    with suppress(CoevoError):  # the page will say what is wrong
        evolution.episodes(1, search="a")
