"""A DSPy retrieval program whose searches miss, because the handbook has its own words for things.

Correcting the query teaches the predictor that writes it. Without the lines marked `# coevo`, it is the plain program.

python examples/dspy_retrieval.py MODEL BASE_URL
"""

import os
import sys

import dspy

from coevo_dspy import coevolve  # coevo

HANDBOOK = {
    "planned absence": "Use form H12 for a planned absence.",
    "endpoint renewal": "Use form T40 for an endpoint renewal.",
    "travel costs": "Use form F7 for travel costs.",
}
QUESTIONS = [
    ("How do I book a holiday?", "planned absence", "H12"),
    ("How do I get a new laptop?", "endpoint renewal", "T40"),
    ("Can I book a holiday in May?", "planned absence", "H12"),
    ("My laptop is old. Can I get a new one?", "endpoint renewal", "T40"),
]


class Search(dspy.Signature):
    """Write a search query for the staff handbook."""

    question: str = dspy.InputField()
    query: str = dspy.OutputField()


class Read(dspy.Signature):
    """Give the code of the form that these passages of the staff handbook name, or say unknown."""

    question: str = dspy.InputField()
    passages: list[str] = dspy.InputField()
    form: str = dspy.OutputField()


class FindForm(dspy.Module):
    def __init__(self) -> None:
        self.search = dspy.Predict(Search)
        self.read = dspy.Predict(Read)

    def forward(self, question: str) -> dspy.Prediction:
        query = self.search(question=question).query
        passages = [text for title, text in HANDBOOK.items() if title in query.lower()]
        return self.read(question=question, passages=passages)


def main(model: str, base_url: str) -> None:
    key = os.environ.get("OPENAI_API_KEY", "none")
    dspy.configure(lm=dspy.LM(f"openai/{model}", api_base=base_url, api_key=key, model_type="chat", cache=False))
    program = FindForm()
    program = coevolve(program, store="handbook.db")  # coevo

    for question, query, form in QUESTIONS:
        prediction = program(question=question)
        print(f"{question}: {prediction.form} (a search for {query!r} finds {form})")
        program.feedback(prediction, expected={"query": query, "form": form})  # coevo
        program.evolution.settle_sync()  # coevo: a service wouldn't wait


if __name__ == "__main__":
    main(*sys.argv[1:])
