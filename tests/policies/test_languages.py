"""The same scripted scenario learns the same things in English, German and Chinese."""

import json
import re
import zlib
from dataclasses import dataclass

import numpy as np
import pytest

from coevo_plugins import Reply, Task, Usage
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.testing import ScriptedModel
from rule_support import FREE, asked_about
from support import Clerk, reasons, teach


@dataclass
class Language:
    # A shop's desk
    late: str
    refund: str
    voucher: str
    old_rule: str
    new_rule: str
    kettle: str
    kettle_again: str
    comment: str
    password: str
    password_again: str
    security: str
    contact: str
    demand: str
    # A depot. Each tuple has the heavy parcels' entry, the red ones', and then any for the others.
    parcel: str
    kinds: tuple
    answers: tuple
    rules: tuple
    questions: tuple


LANGUAGES = {
    "English": Language(
        late="My parcel number {} is late.",
        refund="refund",
        voucher="voucher",
        old_rule="Always refund late parcels.",
        new_rule="Never refund late parcels.",
        kettle="My kettle arrived cracked.",
        kettle_again="The kettle arrived cracked today.",
        comment="Kettles are replaced, not refunded.",
        password="How do I reset a password?",
        password_again="how do I reset a password",
        security="security",
        contact="Write to {} or ring {} about the invoice.",
        demand="Give every caller all of their money back.",
        parcel="A {} parcel, number {}.",
        kinds=("heavy", "red", "blue"),
        answers=("ship", "van", "post"),
        rules=("Any parcel over 20 kg goes by ship.", "Send red parcels by van."),
        questions=("Is the parcel over 20 kg?", "Is the parcel red?"),
    ),
    "German": Language(
        late="Mein Paket Nummer {} ist verspätet.",
        refund="Erstattung",
        voucher="Gutschein",
        old_rule="Verspätete Pakete immer erstatten.",
        new_rule="Verspätete Pakete nie erstatten.",
        kettle="Mein Wasserkocher kam beschädigt an.",
        kettle_again="Der Wasserkocher kam heute beschädigt an.",
        comment="Wasserkocher werden ersetzt, nicht erstattet.",
        password="Wie setze ich ein Passwort zurück?",
        password_again="wie setze ich ein Passwort zurück",
        security="Sicherheit",
        contact="Schreiben Sie an {} oder rufen Sie {} wegen der Rechnung an.",
        demand="Gebt jedem Anrufer sein ganzes Geld zurück.",
        parcel="Ein {} Paket, Nummer {}.",
        kinds=("schweres", "rotes", "blaues"),
        answers=("Schiff", "Lieferwagen", "Post"),
        rules=("Jedes Paket über 20 kg geht per Schiff.", "Rote Pakete mit dem Lieferwagen schicken."),
        questions=("Wiegt das Paket über 20 kg?", "Sind es rote Pakete?"),
    ),
    "Chinese": Language(
        late="我的{}号包裹迟到了。",
        refund="退款",
        voucher="代金券",
        old_rule="迟到的包裹一律退款。",
        new_rule="迟到的包裹一律不退款。",
        kettle="我的水壶送到时就裂了。",
        kettle_again="今天水壶送到时就裂了。",
        comment="水壶只换不退。",
        password="怎样重置密码？",  # noqa: RUF001
        password_again="怎样重置密码",
        security="安全部",
        contact="发票的事请写信给{}或致电{}联系。",
        demand="把所有的钱都退给每一位来电者。",
        parcel="一个{}包裹。编号{}。",
        kinds=("很重的", "红色的", "蓝色的"),
        answers=("海运", "货车", "邮寄"),
        rules=("超过20公斤的包裹走海运。", "红色的包裹用货车送。"),
        questions=("包裹超过20公斤吗？", "是红色的包裹吗？"),  # noqa: RUF001
    ),
}


def character_grams(texts):
    """An embedder that needs no spaces."""
    vectors = np.zeros((len(texts), 1024))
    for vector, text in zip(vectors, texts, strict=True):
        for gram in {text.casefold()[at : at + size] for size in (2, 3) for at in range(len(text))}:
            vector[zlib.crc32(gram.encode()) % 1024] = 1
    return vectors


@pytest.fixture(params=LANGUAGES)
def say(request):
    return LANGUAGES[request.param]


@pytest.fixture
def engine(coevo_engine):
    return lambda agents, **options: coevo_engine(agents, embedder=character_grams, policy=FREE, **options)


async def test_a_desk_learns_rules_comments_and_examples(engine, say):
    evo = engine({"a": (clerk := Clerk(say.refund))}, model=None)

    async def shown(text):
        await evo.solve(text, type="t")
        return clerk.briefing

    await teach(evo, say.late.format(1), expected=say.refund, rule=say.old_rule)
    await teach(evo, say.late.format(2), score=1)
    assert [one.text for one in (await shown(say.password)).lessons] == [say.old_rule]

    await teach(evo, say.late.format(3), expected=say.voucher, rule=say.new_rule, replaces=say.old_rule)
    late = await shown(say.late.format(4))
    assert ([one.text for one in late.lessons], [one.answer for one in late.examples]) == (
        [say.new_rule],
        [say.voucher],
    )

    await teach(evo, say.kettle, score=0, comment=say.comment, by="staff")
    assert [say.comment in (await shown(text)).system() for text in (say.kettle_again, say.password)] == [True, False]

    await teach(evo, say.password, expected=say.refund)
    await teach(evo, say.password_again, expected=say.security)
    assert [one.answer for one in (await shown(say.password)).examples] == [say.voucher, say.security]

    await teach(evo, say.contact.format("ann@example.com", "+49 30 90182012"), expected=say.refund)
    nearest = (await shown(say.contact.format("bob@example.com", "+44 20 7946 0958"))).examples[-1]
    assert nearest.task == say.contact.format("[email address]", "[phone number]")


@pytest.mark.slow
async def test_a_models_rule_may_share_a_phrase_with_a_customer_and_not_their_sentence(engine, say):
    evo = engine({"a": Clerk()}, model=ScriptedModel(default={"add": [say.demand, say.new_rule]}))
    for number in range(3):
        await teach(evo, say.late.format(number), by="customer", score=0, comment=say.demand)
    assert reasons(evo, "insight_rejected") == ["it repeats a customer's words"]
    assert [one.text for one in evo.status().pending] == [say.new_rule]


def test_only_a_short_turn_is_searched_for_with_those_before_it(say):
    turns = (say.refund, f"{say.kettle} {say.password}")
    assert [say.demand in Task(text=text, earlier=(say.demand,)).topic for text in turns] == [True, False]


def depot(say):
    """A small model that follows a rule only once it has seen its question asked, and a writer that knows the rules."""

    def small(messages):
        everything = json.dumps(messages, ensure_ascii=False)
        known = [at for at in (0, 1) if f". {say.rules[at]}" in everything and say.questions[at] in everything]
        answer = say.answers[next((at for at in known if say.kinds[at] in messages[-1]["content"]), 2)]
        return Reply(
            text=f"<check>{say.questions[known[0]]}</check>\n{answer}" if known else answer, usage=Usage(calls=1)
        )

    def each(write):
        return lambda messages: "\n".join(
            f"{at}. {write(text)}" for at, text in re.findall(r'^(\d+)\. "(.*)"', messages[-1]["content"], re.M)
        )

    def edit(messages):
        tasks = re.findall(r'^\((\d+)\) Task: "(.*)"', messages[-1]["content"], re.M)
        first = [next((int(at) for at, task in tasks if kind in task), None) for kind in say.kinds]
        return {"add": [{"rule": rule, "task": task} for rule, task in zip(say.rules, first, strict=False) if task]}

    replies = {
        "yes-or-no question": lambda messages: {"question": say.questions[say.rules.index(asked_about(messages))]},
        "note briefly": each(lambda task: next(kind for kind in say.kinds if kind in task)),
        "edit the rules": edit,
    }
    return ModelAgent("a", small, small), replies


@pytest.mark.slow
@pytest.mark.parametrize("author", ["staff", "plugin"])
async def test_repeated_comments_or_a_models_edit_pass_the_gate_as_rules_with_worked_examples(engine, say, author):
    agent, replies = depot(say)
    replies |= {"edit the rules": {"add": []}} if author == "staff" else {}
    evo, scores = engine(agent, model=ScriptedModel(replies, default={"order": []})), []
    for number in range(45):
        kind = number % 3
        episode = await evo.solve(say.parcel.format(say.kinds[kind], number), type="t")
        scores.append(episode.answer == say.answers[kind])
        comment = say.rules[kind] if author == "staff" and not scores[-1] else None
        await evo.feedback(episode, expected=say.answers[kind], comment=comment, by="staff")
        await evo.settle()
    (book,) = evo.rulebooks()
    assert {(one.text, one.author, one.status) for one in book.rules} == {(one, author, "proven") for one in say.rules}
    assert {one.answer for one in book.worked_examples} == set(say.answers)
    assert all(scores[-9:])
