"""Each of a reviewer's jobs, in Chromium, on the page that `coevo ui` serves while the application runs."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from daily_support import HOSTILE, RULES, busy_shop, serve

pytestmark = pytest.mark.slow
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def elsewhere(function, *arguments):
    """Playwright keeps an event loop running on this thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("No Chromium on the PATH.")
    team = busy_shop(store := tmp_path_factory.mktemp("ui") / "shop.db")
    team.evolution.checkpoint("start")
    command = [sys.executable, "-m", "coevo_plugins.cli", "ui", "--store", store, "--port", "0"]
    with team.evolution, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield team, process.stdout.readline().split()[-1], chromium
        finally:
            process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
    assert process.returncode == 0 or os.name != "posix"


@pytest.fixture
def team(served):
    served[0].evolution.rollback("start")
    return served[0]


@pytest.fixture
def visit(served, team):
    _, url, chromium = served
    requests = []

    def open_page(screen, width=1100):
        page = browser.new_context(viewport={"width": width, "height": 800}).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.get_by_role("navigation").get_by_role("link", name=screen).click()
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        yield open_page
        browser.close()
    assert all(one.startswith(url.partition("?")[0]) for one in requests)


def rules(team):
    return [one.text for one in team.evolution.rulebooks()[0].rules]


def item(page, text):
    return page.get_by_role("article").filter(has_text=text)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def edit(page, old, new):
    item(page, old).get_by_text("Edit", exact=True).click()
    item(page, old).get_by_role("textbox").fill(new)


def test_the_inbox(team, visit):
    team.evolution.review()
    team.evolution.feedback_sync(key="ticket-1", rule="Replace what arrives broken.")
    team.evolution.review(False)
    page = visit("Inbox")
    expect(item(page, "three instalments")).to_contain_text("Why it waits: the comment came with no by=")
    expect(item(page, HOSTILE)).to_be_visible()

    press(item(page, "Replace what"), "Approve")
    press(item(page, HOSTILE), "Reject")
    edit(page, "three instalments", "We offer four instalments.")
    press(item(page, "instalments"), "Save and approve")

    expect(page.get_by_text("Nothing waits for a decision")).to_be_visible()
    assert page.title() == "Inbox · shop.db"
    assert [(one.answer, one.scope) for one in team.evolution.insights("comment")] == [
        ("We offer four instalments.", "acme")
    ]
    assert "Replace what arrives broken." in [one.text for one in team.evolution.insights("lesson")]


def test_finding_a_task_and_correcting_it(team, visit):
    page = visit("Tasks")
    episode = elsewhere(asyncio.run, serve(team, "I was charged twice for the sofa Z9"))
    found = page.get_by_role("listitem")
    for label, value, count in (("Scope", "acme", 2), ("Scope", "", 9), ("Search", "KETTLE", 2)):
        page.get_by_label(label).fill(value)
        press(page, "Show")
        expect(found).to_have_count(count)
    page.get_by_label("Went wrong").check()
    page.get_by_label("Member").select_option("billing")
    page.get_by_label("Type").select_option("support")
    press(page, "Show")
    expect(found).to_have_count(1)

    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("link", name="the sofa").click()
    expect(page.get_by_role("main")).to_contain_text('billing called refund({"order": "Z9", "amount": 20})')
    expect(page.get_by_text("gave it to billing")).to_be_visible()
    page.get_by_text("billing#1", exact=True).click()
    expect(page.get_by_role("definition").filter(has_text=RULES[0]).filter(visible=True)).to_have_count(1)

    page.get_by_label("Wrong").check()
    page.get_by_label("The right answer").fill("A manager will call you.")
    page.get_by_label("Who should have taken it").select_option("returns")
    page.get_by_label("A comment").fill("Sofas are dear.")
    page.get_by_label("A rule").fill("Refunds over 500 go to a manager.")
    page.get_by_label("The rule that it replaces").select_option(label=RULES[1])
    page.get_by_text("Correct the tool calls").click()
    page.get_by_label("The calls that it should").fill("[]")
    press(page, "Save feedback")

    expect(page.get_by_role("status")).to_contain_text("Saved")
    expect(page.get_by_text("It waits in the inbox")).to_be_visible()  # the rule would replace the operator's
    given = team.evolution.episode(episode.id).feedback
    assert (given.score, given.expected, given.speaker) == (0, "A manager will call you.", "returns")
    assert (given.comment, given.comment_by, given.expected_calls) == ("Sofas are dear.", "staff", ())
    press(page, "Withdraw all feedback on this task")
    expect(page.get_by_text("not rated")).to_be_visible()
    assert sorted(rules(team)) == sorted(RULES)


def test_the_rulebook_and_its_history(team, visit):
    page = visit("Rules")
    page.get_by_label("The new rule").fill("Be brief.")
    press(page, "Add rule")
    expect(item(page, "Be brief.")).to_contain_text("Written by a person")
    press(item(page, "Be brief."), "Move down")
    press(item(page, RULES[0]), "Move up")
    edit(page, "Be brief.", "Be kind.")
    press(item(page, "Be brief."), "Save")
    page.get_by_label("The new rule").fill("Refunds over 500 go to a manager.")
    page.get_by_label("In place of").select_option(label=RULES[1])
    press(page, "Add rule")
    expect(page.get_by_role("article")).to_contain_text(["over 500", RULES[0], "Be kind."])
    press(item(page, RULES[0]), "Retire")
    expect(page.get_by_role("article")).to_have_count(2)
    assert rules(team) == ["Refunds over 500 go to a manager.", "Be kind."]

    page.get_by_role("link", name="History", exact=True).click()
    press(page.get_by_role("listitem").filter(has_text="over 500").first, "Undo")
    expect(page.get_by_role("status")).to_have_text("Undone.")
    assert rules(team) == [RULES[1], "Be kind."]
    page.get_by_role("listitem").filter(has_text="Rule added: a person wrote it Be brief.").get_by_role("link").click()
    press(page, "Yes, roll back")
    expect(page.get_by_role("status")).to_contain_text("Rolled back")
    assert rules(team) == [*reversed(RULES)]
    page.get_by_role("link", name="Undo this rollback").first.click()
    press(page, "Yes, roll back")
    expect(page.get_by_role("button", name="Yes, roll back")).to_have_count(0)
    assert rules(team) == [RULES[1], "Be kind."]


def test_two_people_who_edit_one_rule_lose_nothing(team, visit):
    first, second = visit("Rules"), visit("Rules")
    edit(first, RULES[1], "Refunds over 300 go to a manager.")
    edit(second, RULES[1], "Refunds over 200 go to Ana.")
    for page in (first, second):
        press(item(page, RULES[1]), "Save")
        expect(page.get_by_role("article").first).to_contain_text("over 300")

    expect(second.locator("#conflict")).to_contain_text("Refunds over 300 go to a manager.")
    expect(second.get_by_label("Your version")).to_have_value("Refunds over 200 go to Ana.")
    second.get_by_label("Your version").fill("Refunds over 300 go to Ana.")
    press(second, "Save mine in its place")
    expect(second.get_by_role("status")).to_contain_text("Saved")
    assert rules(team) == ["Refunds over 300 go to Ana.", RULES[0]]


def test_a_task_is_rated_by_keyboard_alone(team, visit):
    page = visit("Tasks")

    def tab_to(target):
        target.wait_for()
        for _ in range(60):
            if target.evaluate("one => one === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("Tab never reaches it.")

    tab_to(page.get_by_role("link", name="instalments"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("radio", checked=True))
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    (rated,) = team.evolution.episodes(search="instalments")
    assert (rated.feedback.score, rated.feedback.expected_calls) == (0, None)


def test_every_screen_fits_a_narrow_window(visit):
    page = visit("Team", width=360)
    for heading in ("Learning curve", "Who is good at what", "Cost"):
        expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
    for link in ("Team", "Inbox", "Rules", "History", "Tasks", "instalments"):
        page.get_by_role("link", name=link).first.click()
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, link
