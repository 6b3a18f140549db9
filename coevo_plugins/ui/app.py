"""The ASGI application. Each screen is shown by GET, and its forms are posted back to it."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.errors import CoevoError, SetupError, StoreError
from coevo_plugins.report.rendering import render
from coevo_plugins.ui import actions, screens
from coevo_plugins.ui.guard import HEADERS, Guard, Login

_TEMPLATES = Path(__file__).with_name("templates")
_FORM_BYTES = 4_000_000
_SHORTEST_TOKEN = 16


def create_app(
    evolution: Evolution, *, login: Login | None = None, token: str | None = None, hosts: Collection[str] = ()
) -> Starlette:
    """Make the page that `coevo ui` serves, to mount in your own ASGI application.

    Whoever is let in reads every scope's tasks, and counts as staff.

    Args:
        evolution: The engine whose store is shown, such as `team.evolution`.
        login: A function, sync or async, from a Starlette `Request` to whether it may come in, or to a `Response`
            to send in the page's place. It is asked on every request, since FastAPI's dependencies don't cover a
            mounted application.
        token: In place of `login`, a secret that the first request must give as `?token=`.
        hosts: The host names that it is served under, besides this machine's own.

    Raises:
        SetupError: There is neither `login` nor `token`.

    Example:
        ```python
        app.mount("/review", create_app(team.evolution, login=is_support_lead, hosts=["shop.example"]))
        ```
    """
    if not isinstance(evolution, Evolution):
        raise SetupError(f"create_app takes an Evolution, such as team.evolution, not a {type(evolution).__name__}.")
    if not callable(login) and len(token or "") < _SHORTEST_TOKEN:
        raise SetupError(
            "The page shows every task and can change the rules, so it needs login=, a function from a request to "
            f"whether it may come in, or a token= of at least {_SHORTEST_TOKEN} characters."
        )
    guard = Guard(login, token, [one.lower() for one in ([hosts] if isinstance(hosts, str) else hosts)])

    def route(path: str, screen: screens.Screen) -> Route:
        async def respond(request: Request) -> Response:
            if refusal := await guard.admit(request):
                return refusal
            form = await _form(request) if request.method == "POST" else None
            if form is not None:
                guard.check_form(request, form.get("form_key"))
            response = await run_in_threadpool(_respond, evolution, screen, request, form)
            guard.remember(request, response)
            return response

        return Route(path, respond, methods=["GET", "POST"])

    handlers: Any = dict.fromkeys((HTTPException, CoevoError), _refused)
    return Starlette(routes=[route(*one) for one in screens.BY_PATH.items()], exception_handlers=handlers)


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > _FORM_BYTES:
            raise HTTPException(413, "That is too much text to save. Go back, and shorten it.")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _respond(evolution: Evolution, screen: screens.Screen, request: Request, form: dict[str, str] | None) -> Response:
    """A form that can't be accepted comes back as it was typed, with the reason."""
    query = {name: value for name, value in request.query_params.items() if value.strip() and name != "token"}
    done, base, status = query.pop("done", ""), request.scope.get("root_path", ""), 200
    link = partial(_link, base)
    here = partial(link, request.scope["path"].removeprefix(base) or "/", **query)
    facts: dict[str, Any] = {"typed": {}, "error": None, "conflict": None, "done": actions.DONE.get(done)}
    if form is not None:
        try:
            done, anchor = actions.perform(evolution, form)
            return RedirectResponse(here(done=done, confirm=None) + (f"#{anchor}" if anchor else ""), 303, HEADERS)
        except CoevoError as error:
            conflict = error if isinstance(error, actions.Conflict) else None
            facts |= {"typed": form, "error": str(error), "conflict": conflict, "done": None}
            status = 409 if conflict else 503 if isinstance(error, StoreError) else 400
    facts |= {"link": link, "here": here, "query": query, "form_key": request.state.form_key, "screen": screen.__name__}
    facts |= screens.frame(evolution) | screen(evolution, query | request.path_params)
    return HTMLResponse(render(screen.__name__, facts, _TEMPLATES), status, HEADERS)


def _link(base: str, path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return base + path + (f"?{given}" if given else "")


def _refused(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 503 if isinstance(error, StoreError) else 400
    facts = {"message": getattr(error, "detail", str(error)), "home": request.scope.get("root_path", "") + "/"}
    return HTMLResponse(render("refused", facts, _TEMPLATES), status, HEADERS)
