"""What many tests share."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from coevo_plugins import AddInsight, AddProfile, Insight, hookimpl
from coevo_plugins.testing import bag_of_words


class Clerk:
    """Copies the nearest example, as a small model does, and keeps what it was given."""

    def __init__(self, default="no idea"):
        self.default = default
        self.seen = []

    def __call__(self, task, briefing):
        self.seen.append((task, briefing))
        return briefing.examples[-1].answer if briefing.examples else self.default

    @property
    def briefing(self):
        return self.seen[-1][1]


class Changes:
    """Asks for the given changes after the next rated task."""

    def __init__(self, *changes):
        self.pending = list(changes)

    @hookimpl
    def coevo_periodic(self):
        changes, self.pending = self.pending, []
        return changes


class Advice:
    """Puts a lesson in every briefing."""

    def __init__(self, text):
        self.text = text

    @hookimpl
    def coevo_brief(self, briefing):
        return briefing.model_copy(update={"lessons": [Insight(text=self.text)]})


class Tally:
    """Counts rated episodes and lifecycle steps by reading and then writing, which a race would get wrong."""

    @hookimpl
    def coevo_periodic(self, ctx):
        ctx.state.set("rated", rated := ctx.state.get("rated", 0) + 1, shared=True)
        ctx.note(str(rated))

    @hookimpl
    def coevo_evolve_population(self):
        return [AddProfile(agent="a", reason="a lifecycle step")] if self.grows else []

    def __init__(self, grows=False):
        self.grows = grows


class Asker:
    """Turns a model's reply into a lesson."""

    @hookimpl
    async def coevo_periodic(self, ctx):
        ctx.state.set("runs", ctx.state.get("runs", 0) + 1)
        return [lesson(f"{await ctx.ask('Well?')} {ctx.state.get('runs')}", "a")]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def lesson(text, *holders, **fields):
    return AddInsight(insight=Insight(text=text, holders=holders, **fields), reason="for a test")


async def teach(evolution, text, *, type="t", scope=None, **feedback):
    episode = await evolution.solve(text, type=type, scope=scope)
    await evolution.feedback(episode.id, **feedback)
    await evolution.settle()
    return evolution.episode(episode.id)


def reasons(evolution, kind):
    return [event.reason for event in evolution.events(kind)]


def counts(evolution):
    return {(skill.profile, skill.type): (skill.total, skill.count) for skill in evolution.skills()}


def copy_last_example(messages):
    return next((m["content"] for m in reversed(messages) if m["role"] == "assistant"), "no idea")


class Raw(NamedTuple):
    """A response as it is to be sent. Its headers may promise more than there is."""

    status: int
    body: str
    headers: dict = {}  # noqa: RUF012


class Server:
    """An OpenAI-compatible endpoint on loopback. `reply` gives the text, an HTTP status to fail with, or a `Raw`."""

    def __init__(self):
        self.reply = copy_last_example
        self.requests = []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                outer.requests.append(body)
                status, data, headers = outer._respond(body, self.headers.get("Authorization"))
                self.send_response(status)
                usual = {"Content-Type": "application/json", "Content-Length": str(len(data.encode()))}
                for name, value in (usual | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data.encode())

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *_: None  # clients that hang up
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def _respond(self, body, authorization):
        if "input" in body:
            rows = [{"index": at, "embedding": list(row)} for at, row in enumerate(bag_of_words(body["input"]))]
            return Raw(200, json.dumps({"data": rows[::-1], "model": body["model"]}))
        text = self.reply(body["messages"])
        if isinstance(text, Raw):
            return text
        if isinstance(text, int):
            return Raw(text, json.dumps({"error": {"message": f"refused {authorization}"}}))
        head = {"id": "1", "created": 0, "model": body["model"]}
        head["usage"] = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
        said = {"role": "assistant", "content": text}
        if body.get("stream"):
            chunk = head | {"object": "chat.completion.chunk"}
            chunk["choices"] = [{"index": 0, "delta": said, "finish_reason": "stop"}]
            return Raw(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", {"Content-Type": "text/event-stream"})
        choices = [{"index": 0, "message": said, "finish_reason": "stop"}]
        return Raw(200, json.dumps(head | {"object": "chat.completion", "choices": choices}))

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
