import pytest

from coevo_plugins import Attempt, Outcome, Seat, SetupError, Usage

SHOP = "You are the support agent of a kitchen shop. Answer briefly, and never promise a refund."


class Unnamed:
    native = repeatable = False

    def __init__(self, prompt, **seat):
        self.seats = [Seat(**{"name": "agent", "description": prompt, "unnamed": True, **seat})]

    def run(self, call):
        answer = call.briefings["agent"].system()
        return Outcome(answer, [Attempt(agent="agent", answer=answer)], Usage(calls=1))

    def model(self, episode, seat):
        return None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Unnamed(SHOP), Unnamed("You are an assistant for the payroll team. Answer questions about salaries.")),
        (Unnamed("You answer HR's questions."), Unnamed("You are the public chat.")),
        (Unnamed("你是商店的客服。请简短回答。"), Unnamed("你负责回答人事部门的工资问题。")),
        (Unnamed(""), Unnamed(SHOP)),
        (Unnamed("", tool_names=("salary",)), Unnamed("", tool_names=("stock", "price"))),
        (Unnamed("Do it.", signature="question -> answer"), Unnamed("Do it.", signature="question -> sql")),
    ],
)
def test_another_unnamed_agent_is_refused_in_this_process_and_the_next(coevo_engine, tmp_path, first, second):
    evo = coevo_engine(first, store=tmp_path / "s.db")
    with pytest.raises(SetupError, match="Give each a name, or a store of its own"):
        evo.bind(second)
    with pytest.raises(SetupError, match="give it the name 'agent'"):
        coevo_engine(store=tmp_path / "s.db").bind(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Unnamed(SHOP), Unnamed("Be warm. You are the agent of a kitchen shop. Answer briefly; promise no refund.")),
        (Unnamed("Route the ticket."), Unnamed("Route the ticket. Refunds now go to finance.")),
        (Unnamed("You are helping Ann Vogel with her order."), Unnamed("You are helping Bo Li with his order.")),
        (Unnamed(f"{SHOP} {list(range(300))}"), Unnamed(f"{SHOP} {list(range(5000, 5300))}")),
        (Unnamed(SHOP, tool_names=("stock",)), Unnamed(SHOP, tool_names=("stock", "price"))),
        (Unnamed(SHOP), Unnamed("Something quite new.", unnamed=False)),
    ],
)
async def test_an_edited_agent_keeps_what_it_learned(coevo_engine, tmp_path, first, second):
    evo = coevo_engine(first, store=tmp_path / "s.db")
    evo.add_insight("Sign off as Kit.", agents="agent")
    evo.bind(second)
    assert "Kit" in (await coevo_engine(second, store=tmp_path / "s.db").solve("hello")).answer


def test_a_rewritten_agent_that_took_the_name_over_is_the_one_that_the_store_knows(coevo_engine, tmp_path):
    for agent in (Unnamed(SHOP), Unnamed("Quite new.", unnamed=False), Unnamed("", unnamed=False)):
        coevo_engine(agent, store=tmp_path / "s.db")
    coevo_engine(Unnamed("Quite new."), store=tmp_path / "s.db")
    with pytest.raises(SetupError, match="differ in their prompt"):
        coevo_engine(Unnamed(SHOP), store=tmp_path / "s.db")
    assert not any(b"kitchen" in file.read_bytes() for file in tmp_path.glob("s.db*"))
