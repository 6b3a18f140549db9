"""Keys of the free-form `data` fields that more than one part of the library reads."""

from typing import Final


class DataKey:
    """The `data` keys that have an agreed meaning. Plugins and adapters may add keys of their own."""

    MEDIA: Final = "media"
    """In `Attempt.data`: true if the seat saw or produced an image, audio or a file, which an example can't hold."""
    CONVERSATION: Final = "conversation"
    """In the first `TraceStep.data`, if that step's input is fields: the last few turns as chat messages."""
    CONTEXT: Final = "premises"
    """In an example's `Insight.data`: hashes of the lines added to its prompt. It is shown only beside them."""
    COMMENTED: Final = "commented"
    """In `Insight.data`: true if the lesson is a rule that staff gave."""
    GIVEN: Final = "given"
    """In `Insight.data`: when staff last gave the rule again, in seconds since 1970."""
    TRIAL: Final = "trial"
    """In a note's `Insight.data`: the `Trial` that the engine keeps in it. The note's evidence has the live scores."""
    MEMBERS: Final = "members"
    """In the same note's `Insight.data`: the ids of the insights that the trial's candidate adds."""
    REPEATS: Final = "repeats"
    """In a note's `Insight.data`: the id of the rule that staff gave again, in the note's episode."""
    RULES: Final = "rules"
    """In a worked example's `Insight.data`: the ids of the rules that it applies, in their order."""
    WORKED_SET: Final = "worked_set"
    """In a worked example's `Insight.data`: the ids of all the examples that were written and tested with it."""
    RIVALS: Final = "rivals"
    """In `Insight.data`: the ids of the older lessons that are left out whenever this one is shown."""
    SCORES: Final = "scores"
    """In a note's `Insight.data`: by agent, the score that it got on the task in the note's text."""
    ROUTE: Final = "route"
    """In an example's `Insight.data`: true if its output names the seat that was right to take its task."""
    ARGUMENT: Final = "argument"
    """In a lesson's `Insight.data`: the names of the tool and the argument whose form it gives. No model wrote it."""
    TOOLS: Final = "tools"
    """In a lesson's `Insight.data`: the names of the tools that the failures behind it involved."""
    WORDING: Final = "wording"
    """In a comment's `Insight.data`: a code that it shares with the earlier comments that say nearly the same."""
    STEPS: Final = "(steps)"
    """In `Episode.data`, an entry for each "seat" whose model steps a team worked on.

    It has the "structure", how many steps were "settled", the profiles that were "outvoted", and in "overruled"
    what each of those had proposed.
    """
    IMPORTED: Final = "(imported)"
    """In `Episode.data`, for a task from another tool's traces: one entry, with its "source".

    Its "usual" has hashes of the lines that the prompt of every trace had.
    """
    PROMOTED: Final = "promoted"
    """In `Insight.data`: true if it was promoted from another store."""
    WHY: Final = "why"
    """In an entry from `ctx.record`: a sentence for the task's story, which `explain` and the report tell."""
    TACOMAS: Final = "tacomas"
    """In `Episode.data`: one entry for each round of a TacoMAS graph, which the report draws."""
    PARALLEL: Final = "parallel"
    """In `Attempt.data` and `Insight.data`: true if an example's tool calls go in one reply, not one after another."""
