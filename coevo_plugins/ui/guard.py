"""Who may see the page, and which requests may change the store."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from coevo_plugins.engine.runtime.threads import call

Login = Callable[[Request], object | Awaitable[object]]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FORM_COOKIE = "coevo-form"
_TOKEN = "Open the whole address that coevo ui printed, with its token. It changes each time that the page is started."


@dataclass(frozen=True)
class Guard:
    login: Login | None
    token: str | None
    hosts: Collection[str]

    async def admit(self, request: Request) -> Response | None:
        """Returns the login's own refusal, if it made one."""
        # A foreign Host is how another site would reach a server on this machine, by pointing its own name here.
        if _hostname(request.headers.get("host", "")) not in (*_LOOPBACK, *filter(None, map(_hostname, self.hosts))):
            raise HTTPException(400, "This page isn't served under that host name. If it should be, list it in hosts=.")
        verdict = await call(self.login, request) if self.login else True
        if isinstance(verdict, Response):
            return verdict
        if not verdict or isinstance(verdict, Exception):
            raise HTTPException(403, "Sign in first, as someone who may review this application's tasks.")
        given = (request.query_params.get("token"), request.cookies.get(self._cookie))
        if self.token and not any(_same(one, self.token) for one in given):
            raise HTTPException(403, _TOKEN)
        request.state.form_key = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe(24)
        return None

    def check_form(self, request: Request, key: str | None) -> None:
        """Cookies are shared between a host's ports, so the browser's word on where the form came from counts too."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        ours = (
            site == "same-origin" if site else origin is None or origin.partition("://")[2] == request.headers["host"]
        )
        if not ours or not _same(key, request.state.form_key):
            raise HTTPException(
                403, "That form didn't come from this page, so nothing was changed. Go back and reload."
            )

    def remember(self, request: Request, response: Response) -> None:
        cookies = {_FORM_COOKIE: request.state.form_key} | ({self._cookie: self.token} if self.token else {})
        for name, value in cookies.items():
            if request.cookies.get(name) != value:
                path = request.scope.get("root_path") or "/"
                response.set_cookie(name, value, path=path, httponly=True, secure=request.url.scheme == "https")

    @property
    def _cookie(self) -> str:
        """Its own, so that two stores can be open at once."""
        return "coevo-" + hashlib.sha256(f"name {self.token}".encode()).hexdigest()[:8]


def _hostname(host: str) -> str | None:
    try:
        return None if "@" in host or "/" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _same(given: str | None, secret: str) -> bool:
    return given is not None and secrets.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
