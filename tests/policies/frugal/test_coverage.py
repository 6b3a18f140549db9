import random

import pytest

from coevo_plugins import Insight, Origin, Task
from coevo_plugins.policies.frugal.coverage import covers

AMOUNTS = random.Random(0).sample(range(20, 100), 20)


def examples(texts):
    return [Insight(kind="example", text=text, origin=Origin(number=at)) for at, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("form", "values", "covered", "new"),
    [
        ("Refund ${}", AMOUNTS, ["50"], ["4500", "150", "5", "-50", "50,000", "50k", "fifty"]),
        ("退款{}元", range(20, 100, 4), ["50"], ["4500"]),
        ("Refund ${}", [*range(20, 30), *range(900, 910)], ["25"], ["500"]),
        ("Error {}", [400, 401, 403, 404, 409] * 4, ["404"], ["402"]),
        ("Ticket T{}", range(20), ["5000"], ["5 5"]),
        ("Pay USD{}", AMOUNTS, ["50"], ["4500"]),
        ("{} cancel it", ["Please", "Do"] * 3, ["do"], ["Don't", "Never", "Do not", "❌"]),
        ("请{}取消订单", ["", "您"] * 3, ["您"], ["不要"]),
        ("Siparişi iptal {}", ["edin"] * 3, ["edin!"], ["etmeyin"]),
        ("Do {}", ["cancel, it is not needed", "cancel it"] * 3, ["cancel it"], ["not cancel it"]),
    ],
)
def test_only_tested_words_and_numbers_are_covered(form, values, covered, new):
    tested = examples(map(form.format, values))
    assert [value for value in covered + new if covers(tested, Task(text=form.format(value)))] == covered


def test_a_number_that_a_task_repeats_counts_once():
    assert covers(examples(f"Ticket T{n}, again T{n}" for n in range(9)), Task(text="Ticket T90, again T90"))


def test_free_text_may_put_known_words_in_a_new_order():
    tested = examples(["what is my balance", "show the balance please", "tell me how much i have"])
    assert covers(tested, Task(text="please tell me my balance"))


def test_a_programs_other_inputs_count_too():
    tested = [one.model_copy(update={"input": {"ask": "refund", "tier": "gold"}}) for one in examples(["refund"] * 2)]
    tasks = [Task(text="refund", data={"ask": "refund", "tier": tier}) for tier in ("gold", "banned")]
    assert [covers(tested, task) for task in tasks] == [True, False]
