"""A ticket router behind FastAPI, which learns from its customers' ratings and from its staff's reviews.

    uvicorn examples.fastapi_service:app --workers 2

It calls the OpenAI-compatible endpoint in OPENAI_BASE_URL, or OpenAI's. MODEL and COEVO_STORE name the rest.
The staff route is closed until STAFF_TOKEN is set.
With LEARNING=off the service only records, and `coevo worker --app examples.fastapi_service:evolution` learns.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel

from coevo_plugins import Briefing, Evolution, FeedbackError, OpenAIModel, Reply, StoreError, Task, UnknownEpisode

model = OpenAIModel(os.environ.get("MODEL", "gpt-4o-mini"))


def router(task: Task, briefing: Briefing) -> Reply:
    try:
        return model(briefing.messages(task, system="Reply with the name of the team that should get this ticket."))
    except Exception as error:
        if (less := briefing.lighter(error)) is None:
            raise
        return router(task, less)


evolution = Evolution(
    router,
    store=os.environ.get("COEVO_STORE", "service.db"),
    model=model,
    repeatable=True,
    retention=100_000,
    learning="off" if os.environ.get("LEARNING") == "off" else "background",
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with evolution:
        await asyncio.to_thread(evolution.warm)
        yield


app = FastAPI(lifespan=lifespan)


# In a real service these come from the login. They decide whose examples are shown, and who can write the prompt.
Customer = Annotated[str, Header(alias="X-Customer", pattern=r"^[\w-]{1,64}$")]


def staff_only(token: Annotated[str, Header(alias="X-Staff-Token")] = "") -> None:
    wanted = os.environ.get("STAFF_TOKEN")
    if not wanted or not secrets.compare_digest(token.encode(), wanted.encode()):
        raise HTTPException(403, "Only staff can review a ticket.")


class Ticket(BaseModel):
    text: str


class Rating(BaseModel):
    score: float | None = None
    expected: str | None = None
    comment: str | None = None


class Review(Rating):
    rule: str | None = None
    replaces: str | None = None
    share: bool = False


@app.post("/tickets")
async def route(ticket: Ticket, customer: Customer) -> dict[str, object]:
    episode = await evolution.solve(ticket.text, scope=customer)
    return {"episode": episode.id, "team": episode.answer}


@app.post("/tickets/{episode}/feedback", status_code=204)
async def feedback(episode: str, rating: Rating, customer: Customer) -> None:
    """A customer rates a ticket of their own. Their words reach no prompt."""
    await record(episode, by="customer", scope=customer, **rating.model_dump())


@app.post("/staff/tickets/{episode}/feedback", status_code=204, dependencies=[Depends(staff_only)])
async def staff_feedback(episode: str, review: Review) -> None:
    """A rule or a comment is for the ticket's customer, or with `share` for all of them."""
    await record(episode, by="staff", **review.model_dump())


async def record(episode: str, **given: Any) -> None:
    try:
        await evolution.feedback(episode, **given)
    except UnknownEpisode as error:
        raise HTTPException(404, "There is no such ticket, or it isn't on record yet.") from error
    except FeedbackError as error:
        raise HTTPException(422, str(error)) from error
    except StoreError as error:
        raise HTTPException(503, "The rating was not recorded. Send it again later.") from error
