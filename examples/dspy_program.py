"""A DSPy program that routes tickets. Without the lines marked `# coevo`, it is the plain program.

python examples/dspy_program.py MODEL BASE_URL
"""

import os
import sys

import dspy

from coevo_dspy import coevolve  # coevo

TICKETS = [
    ("The printer is jammed", "facilities"),
    ("I lost my door badge", "personnel"),
    ("Our printer is out of toner", "facilities"),
    ("My badge won't open the door", "personnel"),
]


class Route(dspy.Signature):
    """Name the desk: technology, facilities or personnel."""

    ticket: str = dspy.InputField()
    desk: str = dspy.OutputField()


def main(model: str, base_url: str) -> None:
    key = os.environ.get("OPENAI_API_KEY", "none")
    dspy.configure(lm=dspy.LM(f"openai/{model}", api_base=base_url, api_key=key, model_type="chat", cache=False))
    program = dspy.Predict(Route)
    program = coevolve(program, store="tickets.db")  # coevo

    for ticket, desk in TICKETS:
        prediction = program(ticket=ticket)
        print(f"{ticket}: {prediction.desk} (should be {desk})")
        program.feedback(prediction, expected={"desk": desk})  # coevo
        program.evolution.settle_sync()  # coevo: a service wouldn't wait


if __name__ == "__main__":
    main(*sys.argv[1:])
