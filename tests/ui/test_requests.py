"""The page as a server: who gets in, and what bad requests do."""

import re
from html import unescape

import pytest
from fastapi import FastAPI
from starlette.responses import RedirectResponse
from starlette.testclient import TestClient

from coevo_plugins import SetupError
from coevo_plugins.ui import create_app
from daily_support import HOSTILE, RULES

TOKEN = "a-token-that-is-long"
SCREENS = ["/", "/tasks", "/rules", "/team", "/history", "/history?by=learning"]


class Visitor(TestClient):
    def __init__(self, evolution):
        super().__init__(create_app(evolution, token=TOKEN), base_url="http://127.0.0.1:8765")
        self.get("/", params={"token": TOKEN})

    def send_form(self, path, headers=None, **fields):
        return self.post(path, data={"form_key": self.cookies["coevo-form"], **fields}, headers=headers)


def texts(evolution):
    return [one.text for one in evolution.rulebooks()[0].rules]


@pytest.mark.parametrize("query", ["", "?token=wrong", "?token=", "?token=é"])
def test_nothing_is_shown_without_the_token(team, query):
    stranger = TestClient(create_app(team.evolution, token=TOKEN), base_url="http://127.0.0.1")
    for path in ("/", "/tasks", f"/tasks/{team.evolution.episodes(1)[0].id}"):
        response = stranger.get(path + query)
        assert (response.status_code, "shop.db" in response.text, dict(stranger.cookies)) == (403, False, {})


@pytest.mark.parametrize(
    ("host", "status"),
    [("shop.example", 400), ("127.0.0.1.shop.example", 400), ("a@localhost", 400), ("[", 400), ("[::1]:1", 200)],
)
def test_a_foreign_host_is_refused(team, host, status):
    assert Visitor(team.evolution).get(f"/?token={TOKEN}", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    "forged",
    [
        {"form_key": "guessed"},
        {"headers": {"origin": "http://shop.example"}},
        {"headers": {"origin": "http://127.0.0.1:3000"}},
        {"headers": {"origin": "null"}},
        {"headers": {"sec-fetch-site": "same-site"}},
    ],
)
def test_a_forged_form_changes_nothing(team, forged):
    response = Visitor(team.evolution).send_form("/rules", action="add", text="Pay everyone.", **forged)
    assert (response.status_code, sorted(texts(team.evolution))) == (403, sorted(RULES))


def test_a_link_changes_nothing(team):
    visitor = Visitor(team.evolution)
    visitor.get("/rules", params={"action": "add", "text": "Pay.", "form_key": visitor.cookies["coevo-form"]})
    assert len(texts(team.evolution)) == 2


def test_it_is_mounted_behind_the_applications_own_login(team):
    async def login(request):
        return request.headers.get("x-user") == "lead"

    (app := FastAPI()).mount("/admin/review", create_app(team.evolution, login=login, hosts=["shop.example"]))
    client = TestClient(app, base_url="https://shop.example")
    assert client.get("/admin/review/rules").status_code == 403

    client.headers["x-user"] = "lead"
    page = client.get("/admin/review/rules").text
    assert all(one.startswith(("/admin/review/", "#", "data:")) for one in re.findall(r'(?:href|action)="(.*?)"', page))
    form = {"form_key": client.cookies["coevo-form"], "action": "add", "text": "Be brief."}
    response = client.post("/admin/review/rules", data=form, headers={"origin": "https://shop.example"})
    assert (response.url.path, texts(team.evolution)[0]) == ("/admin/review/rules", "Be brief.")


@pytest.mark.parametrize("options", [{}, {"token": "short"}, {"login": True}])
def test_it_is_never_open_to_all(team, options):
    with pytest.raises(SetupError, match="needs login="):
        create_app(team.evolution, **options)


def test_stored_text_stays_text_on_every_screen(team):
    visitor, episode = Visitor(team.evolution), team.evolution.episodes(1)[0]
    visitor.send_form("/rules", action="add", text=HOSTILE, type='"><script>', scope="")
    visitor.send_form(f"/tasks/{episode.id}", action="feedback", id=episode.id, expected=HOSTILE, rule=HOSTILE)
    visitor.send_form("/history", action="checkpoint", name=HOSTILE)
    pages = [visitor.get(path) for path in (*SCREENS, f"/tasks/{episode.id}", f"/tasks?search={HOSTILE}")]
    assert [one.status_code for one in pages] == [200] * len(pages)
    assert not any("<script" in one.text or "<img" in one.text for one in pages)
    assert sum(HOSTILE in unescape(one.text) for one in pages) >= 6
    assert all("default-src 'none'" in one.headers["content-security-policy"] for one in pages)


def test_an_empty_store_explains_itself(evolve):
    visitor = Visitor(evolve())
    said = [visitor.get(path).text for path in SCREENS]
    assert all(re.search("No task has been served|no rule here yet|Nothing yet", one) for one in said)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"calls": "[{", "calls_shown": "[]"}, "tool calls can't be read"),
        ({"calls": '[{"name": "pay"}]', "calls_shown": "[]"}, "The tools on offer were: refund"),
        ({"speaker": "nobody"}, "not a member of the team"),
        ({"replaces": "gone"}, "Write the new rule too"),
    ],
)
def test_bad_feedback_comes_back_as_it_was_typed(team, fields, error):
    episode = team.evolution.episode(key="ticket-0")
    form = {"action": "feedback", "id": episode.id, "comment": "A long comment.", **fields}
    response = Visitor(team.evolution).send_form(f"/tasks/{episode.id}", **form)
    assert (response.status_code, error in unescape(response.text)) == (400, True)
    assert "A long comment.</textarea>" in response.text
    assert team.evolution.episode(episode.id).feedback == episode.feedback


@pytest.mark.parametrize(
    "path", ["/tasks/none", "/tasks/%00", "/nowhere", "/tasks?member=nobody", "/tasks?before=x&scope=%00&search=%22*"]
)
def test_a_bad_address_gets_a_page(team, path):
    response = Visitor(team.evolution).get(path)
    assert (response.status_code < 500, response.text.lstrip().startswith("<!doctype html>")) == (True, True)


@pytest.mark.parametrize("action", ["", "approve", "edit", "add", "move", "feedback", "undo", "rollback", "checkpoint"])
def test_an_empty_form_is_an_error_that_changes_nothing(team, action):
    before = team.evolution.events()
    assert Visitor(team.evolution).send_form("/", action=action).status_code == 400
    assert team.evolution.events() == before


@pytest.mark.parametrize("action", ["edit", "retire"])
def test_a_form_for_a_rule_that_has_since_changed_overwrites_nothing(team, action):
    (rule, _), visitor = team.evolution.insights("lesson"), Visitor(team.evolution)
    team.evolution.edit_insight(rule.id, "Theirs.")
    assert visitor.send_form("/rules", action=action, id=rule.id, text="Mine.").status_code == 409
    assert "Theirs." in texts(team.evolution)


def test_long_lists_have_pages(evolve):
    evo = evolve({"a": lambda task, briefing: "ok"})
    for number in range(35):
        evo.feedback_sync(evo.solve_sync(f"job {number}", type="t"), comment=f"remark {number}")
    evo.settle_sync()
    visitor = Visitor(evo)
    for path, pattern in (("/tasks?search=job", r">job (\d+)</a>"), ("/", r">remark (\d+)</span>")):
        first = visitor.get(path).text
        second = visitor.get(unescape(re.search(r'href="([^"]*)" rel="next"', first)[1])).text
        assert [*map(int, re.findall(pattern, first + second))] == [*range(34, -1, -1)]
        assert 'rel="next"' not in second


def test_a_login_that_redirects_lets_nobody_in(team):
    app = create_app(team.evolution, login=lambda request: RedirectResponse("/login"), hosts=["shop.example:8000"])
    response = TestClient(app, base_url="http://shop.example:8000").get("/", follow_redirects=False)
    assert (response.status_code, response.headers["location"], response.text) == (307, "/login", "")


def test_a_rule_that_is_added_twice_is_retired_once(team):
    visitor = Visitor(team.evolution)
    for _ in range(2):
        visitor.send_form("/rules", action="add", text="Be brief.")
    visitor.send_form("/rules", action="retire", id=team.evolution.rulebooks()[0].rules[0].id)
    assert sorted(texts(team.evolution)) == sorted(RULES)


def test_an_answer_cannot_be_both_wrong_and_the_right_one(team):
    episode = team.evolution.episode(key="ticket-0")
    form = {"action": "feedback", "id": episode.id, "score": "0", "expected": episode.answer}
    assert Visitor(team.evolution).send_form(f"/tasks/{episode.id}", **form).status_code == 400
