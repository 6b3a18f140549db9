"""Putting every embedding model's cosines on one scale, on which unrelated texts are near 0.

Some models rate any two texts at 0.7 or more, because all their vectors share one direction. Taking that direction out
lets the same thresholds hold for them as for the default model.
"""

import numpy as np
from numpy.typing import NDArray

UNRELATED = [
    "Can you move my dentist appointment to Friday?",
    "The printer on the third floor is jammed again.",
    "what is the square root of 196",
    "Write a haiku about the first snow.",
    "My card was declined at the petrol station",
    "Translate 'good evening' into Portuguese.",
    "Which planet has the most moons?",
    "Sort this list of integers in Python without using sorted().",
    "is it going to rain in Leeds tomorrow",
    "Summarise the tenant's duties under clause 12.",
    "I need a vegan recipe that uses lentils.",
    "Who won the cup final in 1998?",
    "play something by a string quartet",
    "How much ibuprofen can a child take?",
    "Always greet the customer by name.",
    "The quarterly revenue rose by four percent.",
    "Book a window seat on the night train.",
    "why does my cat chew on cables",
    "Explain how tides work to a six-year-old.",
    "I forgot the password for the guest network!",
    "Is this review positive or negative?",
    "Turn the kitchen lights down a bit",
    "Draft a polite letter of resignation.",
    "The brakes squeal when the car is cold.",
]
_CROWDED = 0.2  # the mean cosine of those texts, from which a model is corrected


def common_direction(vectors: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """From the unit vectors of `UNRELATED`. None if the model needs no correction."""
    count = len(vectors)
    mean: NDArray[np.float32] = vectors.mean(axis=0)
    return mean if (count * float(mean @ mean) - 1) / (count - 1) > _CROWDED else None
