"""A ticket router behind FastAPI, which learns from the ratings that come to its feedback route.

    uvicorn examples.fastapi_service:app --workers 2

It calls the OpenAI-compatible endpoint in OPENAI_BASE_URL, or OpenAI's. MODEL and COEVO_STORE name the rest.
With LEARNING=off the service only records, and `coevo worker --app examples.fastapi_service:evolution` learns.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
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


# In a real service this comes from the login, since it decides whose examples are shown, and who can add one.
Customer = Annotated[str, Header(alias="X-Customer", pattern=r"^[\w-]{1,64}$")]


class Ticket(BaseModel):
    text: str


class Rating(BaseModel):
    score: float | None = None
    expected: str | None = None
    comment: str | None = None


@app.post("/tickets")
async def route(ticket: Ticket, customer: Customer) -> dict[str, object]:
    episode = await evolution.solve(ticket.text, scope=customer)
    return {"episode": episode.id, "team": episode.answer}


@app.post("/tickets/{episode}/feedback", status_code=204)
async def feedback(episode: str, rating: Rating, customer: Customer) -> None:
    try:
        await evolution.feedback(episode, scope=customer, **rating.model_dump())
    except UnknownEpisode as error:
        raise HTTPException(404, "There is no such ticket, or it isn't on record yet.") from error
    except FeedbackError as error:
        raise HTTPException(422, "That rating is empty or out of range.") from error
    except StoreError as error:
        raise HTTPException(503, "The rating was not recorded. Send it again later.") from error
