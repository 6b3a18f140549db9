"""Briefing each model call of an agent, beneath its other middleware and its history."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from agent_framework import (
    ChatContext,
    ChatMiddleware,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    FunctionTool,
    HistoryProvider,
    Message,
    ResponseStream,
)
from cachetools import LRUCache

from coevo_agent_framework.messages import FORM, Chat, from_openai, instructions_of, reply_of, to_openai, with_contents
from coevo_plugins import SetupError, Tool, as_json
from coevo_plugins.kit import ChatRequest, ChatRun, CheckFilter, apart, never_failing, without_provider_tools

# Any other option of a run may hold a secret, so it isn't stored.
_SETTINGS = ("tool_choice", "allow_multiple_tool_calls", "temperature", "top_p", "seed", "stop", "max_tokens")
_CONVERSATIONS_KEPT = 1000
_SCOPE = "coevo_scope"


def is_stored(client: Any, options: Mapping[str, Any]) -> bool:
    """Whether the provider keeps the conversation."""
    store = options.get("store")
    return bool(options.get("conversation_id") or (getattr(client, "STORES_BY_DEFAULT", 0) if store is None else store))


def claim(session: Any, scope: str | None) -> None:
    """The scope is saved with the session. One that began with none may go on in one, as when a guest signs in."""
    if session is not None and session.state.get(_SCOPE, scope) != scope:
        raise SetupError(
            f"This session holds the conversation of another scope than this run's, which is {scope!r}. Give each "
            "scope sessions of its own, and the same scope to every run of a session, also when it is resumed."
        )
    if session is not None and scope is not None:
        session.state[_SCOPE] = scope


class Briefer(ContextProvider):
    """The middleware of the last context provider is the only kind that runs after the history has been saved."""

    def __init__(self, seat: str) -> None:
        super().__init__("coevo")
        self._seat, self._middleware = seat, _Briefing(seat)

    async def before_run(self, *, agent: Any, session: Any, context: Any, **_: Any) -> None:
        if run := ChatRun.current(self._seat):
            claim(session, run.scope)
        providers = agent.context_providers
        self._middleware.sources = {one.source_id for one in providers if not isinstance(one, HistoryProvider)}
        context.extend_middleware(self.source_id, [self._middleware])

    async def after_run(self, *, session: Any, **_: Any) -> None:
        session.state.pop(self.source_id, None)


class _Briefing(ChatMiddleware):
    def __init__(self, seat: str) -> None:
        self._seat = seat
        self.sources: set[str] = set()
        """The context providers whose messages are no part of the conversation."""
        self._on_server = LRUCache[str, Chat](_CONVERSATIONS_KEPT)
        """What the provider holds of recent conversations, which a trace needs and a request doesn't repeat."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        run, request, options = ChatRun.current(self._seat), None, context.options or {}
        if run and not options.get("continuation_token"):
            with never_failing("Briefing a model call"):
                request = self._describe(context, run.said)
        if run is None or request is None:
            return await call_next()

        async def ask() -> Any:
            own = context.messages, context.options, context.result
            start = next((at for at, one in enumerate(own[0]) if one.role != "system"), len(own[0]))
            advice, examples, chat = run.briefed(self._seat, request, own[0][start:], FORM)
            context.options = {**_advised(options, advice), **run.sampling(self._seat, options.get("temperature"))}
            context.messages = [*own[0][:start], *from_openai(examples, context.client), *chat]
            try:
                await call_next()
                return context.result
            finally:
                context.messages, context.options, context.result = own

        if (known := await run.known_reply(self._seat, request)) is not None:
            context.result = _given(known, context)
        elif options.get("background"):  # its answer comes in a later run, so there is none to record
            advice, _ = run.advice(self._seat, replace(request, stored=True, structured=True))
            context.options = _advised(options, advice)
            await call_next()
            run.call = None
        elif context.stream:
            context.result = self._streamed(run, request, ask)
        else:
            while context.result is None:
                with run.calling(self._seat, request):
                    context.result = self._record(run, request, await ask())
        return None

    def _streamed(self, run: ChatRun, request: ChatRequest, ask: Callable[[], Awaitable[Any]]) -> Any:
        final: list[ChatResponse[Any]] = []
        begun = False

        async def updates() -> AsyncIterator[ChatResponseUpdate]:
            nonlocal begun
            while not final:
                with run.calling(self._seat, request, unless=lambda: begun):  # noqa: B023
                    checks, stream, last = run.check_filter(self._seat), await ask(), ChatResponseUpdate()
                    try:
                        async for last in stream:
                            update = _edited(last, checks.chunk)
                            begun |= any(one.text or one.type == "function_call" for one in update.contents)
                            yield update
                        if rest := checks.rest():
                            yield ChatResponseUpdate(contents=[Content.from_text(rest)], message_id=last.message_id)
                        final.append(self._record(run, request, await stream.get_final_response()))
                    finally:
                        await stream.close()

        return ResponseStream(updates(), finalizer=lambda seen: final[0] if final else ChatResponse.from_updates(seen))

    def _record(self, run: ChatRun, request: ChatRequest, response: ChatResponse[Any]) -> ChatResponse[Any]:
        checks: CheckFilter = run.check_filter(self._seat)
        response.messages = [_edited(one, checks.reply) for one in response.messages]
        reply, usage = reply_of(response)
        run.record(self._seat, request, reply, usage)
        if response.conversation_id and request.rehearsable:
            self._on_server[response.conversation_id] = [*request.messages, reply]
        return response

    def _origin(self, message: Message) -> dict[str, bool]:
        source = message.additional_properties.get("_attribution", {}).get("source_id")
        return {"injected": True} if source in self.sources else {}

    def _describe(self, context: ChatContext, said: str) -> ChatRequest:
        options = context.options or {}
        chat: Chat = [one | self._origin(message) for message in context.messages for one in to_openai([message])]
        chat = _as_said(chat, said) if said else chat
        start = next((at for at, one in enumerate(chat) if one["role"] != "system"), len(chat))
        held = self._on_server.get(options["conversation_id"]) if options.get("conversation_id") else []
        offered = options.get("tools") or []
        own = [one for one in offered if isinstance(one, FunctionTool)]
        tools = [one.to_json_schema_spec()["function"] | {"handoff": one.name.startswith("handoff_to_")} for one in own]
        # A strategy could fold examples into a summary, which is saved.
        compacts = context.kwargs.get("compaction_strategy") or getattr(context.client, "compaction_strategy", None)
        rest = {name: value for name, value in options.items() if name != "tools"}
        return ChatRequest(
            instructions="\n\n".join(filter(None, [instructions_of(options), *(m["content"] for m in chat[:start])])),
            messages=[*(held or ()), *chat[start:]],
            tools=[Tool.model_validate(one) for one in tools],
            settings={name: as_json(options[name]) for name in _SETTINGS if options.get(name) is not None},
            structured=options.get("response_format") is not None,
            stored=is_stored(context.client, options) or compacts is not None,
            takes_system=not options.get("cached_content"),
            rehearsable=held is not None and len(own) == len(offered) and without_provider_tools(rest) == rest,
        )


def _as_said(chat: Chat, said: str) -> Chat:
    """Marks what middleware has put after or around the caller's last message, unless it has rewritten that."""
    users = {at: str(one["content"]) for at, one in enumerate(chat) if one["role"] == "user" and "injected" not in one}
    found = [at for at, text in users.items() if said in text]
    if not found:
        return chat
    replied = max((at for at in range(found[-1]) if chat[at]["role"] == "assistant"), default=-1)
    last = max((at for at in found if at > replied), key=lambda at: (users[at] == said, at))
    after = [one | {"injected": True} if one["role"] == "user" else one for one in chat[last + 1 :]]
    return [*chat[:last], *apart(chat[last], said), *after]


def _advised(options: Mapping[str, Any], advice: str) -> Mapping[str, Any]:
    own = options.get("instructions") or ""
    advised = f"{own}\n\n{advice}".strip() if isinstance(own, str) else [*own, {"type": "text", "text": advice}]
    return {**options, "instructions": advised} if advice else options


def _edited(item: Any, edit: Callable[[str], str]) -> Any:
    """A message or an update, with other text."""
    contents = []
    for one in item.contents:
        if one.type == "text" and one.text and (text := edit(one.text)) != one.text:
            one = copy.copy(one)
            one.text = text
        contents.append(one)
    return with_contents(item, contents)


def _given(reply: dict[str, Any], context: ChatContext) -> Any:
    native = reply.get("native")
    message = native.messages[-1] if native and len(native.messages) == 1 else from_openai([reply])[0]
    marks = {"coevo_recalled": True} if "recalled" in reply else {}
    kind = (context.options or {}).get("response_format")
    response = ChatResponse(messages=message, finish_reason="stop", response_format=kind, additional_properties=marks)

    async def updates() -> AsyncIterator[ChatResponseUpdate]:
        yield ChatResponseUpdate(contents=message.contents, role="assistant", additional_properties=marks)

    return ResponseStream(updates(), finalizer=lambda _: response) if context.stream else response
