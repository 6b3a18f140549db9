"""The methods of `Evolution` that inspect, edit and undo what was learned. They work while other processes serve."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from coevo_plugins.engine.oversight import (
    edit_insights,
    imported,
    inspection,
    listing,
    promotion,
    rulebooks,
    rules_file,
    training_export,
    undo,
    verdicts,
    warm_start,
)
from coevo_plugins.engine.oversight.gain import measure, measure_rehearsed
from coevo_plugins.engine.plugins.redaction import Redactor
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.trials import is_record
from coevo_plugins.files.rows import Reading
from coevo_plugins.files.writing import write_file
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.base import Usage
from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import SetupError, StoreError
from coevo_plugins.records.gain import Gain
from coevo_plugins.records.insight import RULEBOOK, Insight, Kind, Status
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.records.rulebook import Rulebook
from coevo_plugins.records.status import Explanation, Health, Promotion, Tested
from coevo_plugins.records.task import current_tags
from coevo_plugins.store import checkpoints, history, spending, switches, transfer
from coevo_plugins.store.database import Transaction

T = TypeVar("T")


class Oversight:
    """The methods of `Evolution` that inspect, edit and undo what was learned."""

    _core: Core

    @property
    def store(self) -> str:
        """The store's path, or its URL without the password."""
        return self._core.database.name

    # Inspect

    def status(self, *, last: int | None = None) -> Health:
        """Summarise the store: tasks, gain, cost, insights, queued learning and problems.

        Args:
            last: Count only the latest this many tasks, for all but `usage`.
        """
        (core := self._core).knowledge.refresh()
        return core.read_now(lambda tx: inspection.health(tx, core.knowledge, core.recorder.trouble), last)

    def gain(self) -> Gain:
        """Measure how much better the answers have been than the unwrapped agents', with a 95% confidence interval."""
        return self._core.read_now(measure)

    def rehearsed_gain(self) -> Gain | None:
        """Return how much more often a step is right than when it is rehearsed unbriefed, with a 95% interval.

        This is the measure for agents that can't be run again, such as those with tools. It is None until a step has
        been rehearsed.
        """
        return self._core.read_now(measure_rehearsed)

    def usage(self) -> dict[str, Usage]:
        """Return the store's total model calls and tokens, under "serving" and "learning"."""
        return self._core.read_now(spending.totals)

    def profiles(self, *, retired: bool = False) -> list[Profile]:
        """List the active profiles. With `retired=True`, include the retired and merged ones."""
        self._core.knowledge.refresh()
        return [profile for profile in self._core.knowledge.profiles() if profile.active or retired]

    def skills(self) -> list[Skill]:
        """List the active profiles' scores, with one entry for each profile and task type."""
        every = (skill for profile in self.profiles() for skill in self._core.knowledge.skills(profile.id).values())
        return [skill for skill in every if skill.count or skill.prior is not None]

    def insights(
        self,
        kind: Kind | None = None,
        *,
        retired: bool = False,
        status: Status | None = None,
        type: str | None = None,
        scope: str | int | None = None,
        holder: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> list[Insight]:
        """List insights, oldest first. By default, all that are in use, from every scope.

        Args:
            kind: Only "lesson", "example", "comment" or "note".
            retired: Also include those that are not in use.
            status: Only those with this status, whether or not they are in use.
            type: Only those for this task type.
            scope: Only those of this scope.
            holder: Only those held by this agent or profile.
            search: Only those whose text or answer contains all of these words, ignoring case.
            limit: Only the latest this many.

        Raises:
            SetupError: The kind, status or holder is unknown.
        """
        (knowledge := self._core.knowledge).refresh()
        found = listing.insights(knowledge, kind, retired, status, holder, search or "", type=type, scope=_tag(scope))
        return list(islice(found, limit))[::-1]

    def insight(self, id: str) -> Insight | None:
        """Find an insight by its id, whatever its status. Return None if there is none."""
        self._core.knowledge.refresh()
        return found if (found := self._core.knowledge.insight(id)) and not is_record(found) else None

    def trials(self, *, limit: int | None = None) -> list[Tested]:
        """List the latest candidates that are being tested or have been, each with its verdict, oldest first."""
        self._core.knowledge.refresh()
        return verdicts.tested(self._core.knowledge, limit)

    def rulebooks(self, *, type: str | None = None, scope: str | int | None = None) -> list[Rulebook]:
        """List the rules as each agent is shown them: one rulebook for each type and scope that has rules of its own.

        Args:
            type: Only the rules that a task of this type gets.
            scope: Only the rules that a task in this scope gets.
        """
        profiles, knowledge = self.profiles(), self._core.knowledge
        # Only what a rulebook needs, since a store may hold a great many examples.
        found = knowledge.insights(kind=["lesson"]) + knowledge.insights(kind=["note"], plugin=[RULEBOOK])
        found += knowledge.insights(kind=["example"], worked=[True])
        return rulebooks.read(found, profiles, type, _tag(scope))

    def episode(self, id: str | int | None = None, *, key: str | int | None = None) -> Episode | None:
        """Find an episode by its id or number, or the latest one with your `key`. Return None if there is none."""
        self._core.recorder.flush()
        if key is not None:
            return self._core.read_now(lambda tx: history.by_key(tx, str(key), current_tags().get("scope")))
        if isinstance(id, int):
            return self._core.read_now(lambda tx: history.by_number(tx, id))
        return self._core.read_now(lambda tx: history.get_episode(tx, id or ""))

    def episodes(
        self,
        limit: int | None = None,
        *,
        practice: bool = False,
        failed: bool = False,
        scope: str | int | None = None,
        type: str | None = None,
        member: str | None = None,
        search: str | None = None,
        before: int | None = None,
    ) -> list[Episode]:
        """List episodes, oldest first.

        Args:
            limit: Only the latest this many.
            practice: List practice episodes instead of served ones.
            failed: Only those that a person, the verifier or a judge has scored under 0.6.
            scope: Only those of this scope.
            type: Only those of this task type.
            member: Only those that this agent worked on.
            search: Only those whose task, answer, key or id has words that begin with each of these.
            before: Only those with a lower number than this.

        Raises:
            SetupError: The member is unknown.
        """
        self._core.recorder.flush()
        rest = {"purpose": "practice" if practice else "live", "failed": failed, "type": type}
        return listing.episodes(self._core, limit, search or "", member, _tag(scope), before, **rest)

    def events(
        self,
        kind: str | None = None,
        *,
        episode: str | None = None,
        limit: int | None = None,
        before: int | None = None,
        by: Literal["people", "learning"] | None = None,
    ) -> list[Event]:
        """Read the event log, oldest first.

        Args:
            kind: Only events of this kind, such as "failure".
            episode: Only events about the episode with this id.
            limit: Only the latest this many.
            before: Only those with a lower number than this.
            by: Only what "people" did to the store, or only what "learning" changed or failed to.
        """
        kinds = [kind] if kind else None
        return self._core.read_now(lambda tx: history.read_events(tx, kinds, episode, limit, before=before, by=by))

    def explain(self, episode: str | Episode) -> Explanation:
        """Explain how an episode's team was chosen, and what was added to each prompt.

        Raises:
            SetupError: There is no such episode.
        """
        if (found := self.episode(episode.id if isinstance(episode, Episode) else episode)) is None:
            raise SetupError(f"There is no episode {episode!r:.60} in {self._core.database.name}.")
        self._core.knowledge.refresh()
        return self._core.read_now(lambda tx: inspection.explanation(tx, self._core.knowledge, found))

    # Edit

    def add_insight(
        self,
        text: str,
        *,
        type: str | None = None,
        scope: str | int | None = None,
        agents: str | Sequence[str] = (),
        replaces: str | None = None,
    ) -> Insight:
        """Add a rule of your own. From now on it is in every prompt, word for word, ahead of the rules from staff.

        Args:
            text: The rule.
            type: The task type that it is for. By default, all.
            scope: The scope that it is for. By default, all.
            agents: The names of the agents that get it. By default all, even those that are added later.
            replaces: The id or the text of a rule that it takes the place of.

        Raises:
            SetupError: The text is empty, an agent or the old rule is unknown, or it would take a task's rules past
                32,000 characters.
        """
        agents, text = [agents] if isinstance(agents, str) else agents, self._redacted(text)
        old = self._redacted(replaces)
        return self._core.write_now(lambda tx: edit_insights.add(tx, text, type, _tag(scope), agents, old))

    def add_examples(
        self,
        rows: warm_start.Rows,
        *,
        scope: str | int | None = None,
        agents: str | Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
        part: str | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Event:
        """Load labelled history as examples, with no model call. Rows that were loaded before are skipped.

        So are rows that are rated bad, with a warning that counts them. Of two rows with the same task, the later wins.
        For a DSPy predictor, a bare text needs one input field, and a bare answer is for its last output.

        Args:
            rows: The path of a task file, or dicts with `text` and `expected` or `expected_calls`, and perhaps `type`
                and `scope`; or (text, expected) pairs. For a DSPy predictor, either may be a dict of its fields.
            scope: The scope of rows that name none. By default, that of the enclosing `tagged` block, or else all.
            agents: The seats that get them. By default, every agent that answers by itself, and no seat of a team.
            columns: By field, the name of the column that holds it, where that isn't a usual one.
            encoding: The file's encoding. By default it is guessed, with a warning unless it is Unicode.
            part: The key of the list to read, in a JSON file that has several.
            progress: Called with how many have been embedded, and how many are to be.

        Returns:
            The logged event. Its `data` counts those `added` and those already `known`, and `data["undo"]` names a
            checkpoint that undoes the load.

        Raises:
            SetupError: A row is bad, or an agent is unknown. Nothing is loaded then.
        """
        agents, scope = [agents] if isinstance(agents, str) else agents, _tag(scope) or current_tags().get("scope")
        examples = self._redacted(warm_start.read(rows, Reading(columns or {}, encoding, part), scope, agents))
        embedder = self._core.knowledge.embedder
        vectors = warm_start.embed(self._core.read_now(lambda tx: warm_start.news(tx, examples)), embedder, progress)
        return self._core.write_now(lambda tx: warm_start.add(tx, examples, vectors, embedder.name))

    def import_traces(
        self,
        *paths: str | os.PathLike[str],
        agent: str | None = None,
        scope: str | int | None = None,
        by: Literal["staff", "customer"] | None = None,
        columns: Mapping[str, str] | None = None,
        scale: tuple[float, float] | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Event:
        """Record rated traces from LangSmith, Langfuse or OpenTelemetry, as if they had been served and rated here.

        A process that has the agents then learns from them. A trace that was imported before is
        skipped, unless its rating, scope or type has changed.

        Args:
            *paths: The exported files. Scores may be in a file of their own.
            agent: The agent that answered, where a trace names none that the store has. By default, its only one.
            scope: The scope of the traces that name none.
            by: Who gave the scores that came through the tool's API, as for `feedback`.
            columns: For "score", the name of the score to use. For "scope" and "type", the metadata key that has it.
            scale: The worst score and the best, if they are not 0 and 1.
            progress: Called with how many have been recorded, and how many are to be.

        Returns:
            The logged event. Its `data` counts those `added`, `known`, `unrated` and `unreadable`, and `data["undo"]`
            names a checkpoint that undoes what they teach.

        Raises:
            SetupError: A file or a score can't be read, or the agent isn't clear. Nothing is recorded then.
        """
        found = imported.read([*map(Path, paths)], columns or {}, scale)
        return imported.record(self._core, found, agent, _tag(scope) or current_tags().get("scope"), by, progress)

    def edit_insight(self, id: str, text: str | None = None, *, answer: Any = None) -> Insight:
        """Retire an insight, and return a changed copy with a new id and no evidence.

        Args:
            id: The insight's id.
            text: The new text, for a lesson or a comment.
            answer: The new answer, for an example.

        Raises:
            SetupError: The insight is unknown, retired or withdrawn, or the change doesn't suit its kind.
        """
        text, answer = self._redacted(text), self._redacted(as_json(answer))
        return self._core.write_now(lambda tx: edit_insights.edit(tx, id, text, answer))

    def save_rules(self, path: str | os.PathLike[str]) -> None:
        """Write the rulebooks to a Markdown file, to be edited and given to `load_rules`."""
        write_file(path, rules_file.render(self.rulebooks()), self._core.database.name)

    def load_rules(self, path: str | os.PathLike[str]) -> Event:
        """Apply the edits in a file from `save_rules`: rules that were added, reworded, moved or deleted.

        A line with no id is matched by its text, and sub-items are part of the rule above them. A rule for all scopes
        or types is listed under each of them, and can be reworded or deleted only under its own heading.

        Returns:
            The logged event. Its `data` counts the edits, and `data["undo"]` names a checkpoint that undoes them.

        Raises:
            SetupError: The file can't be read, or names an unknown agent or rule. Nothing is changed then.
        """
        sections = [
            section._replace(lines=[line._replace(text=self._redacted(line.text)) for line in section.lines])
            for section in rules_file.read(Path(path))
        ]
        return self._core.write_now(lambda tx: rulebooks.replace(tx, sections, Path(path).name))

    def move_rule(self, id: str, *, above: str) -> Event:
        """Put a rule just above another of the same scope, so that it wins where the two disagree.

        Raises:
            SetupError: Either is not a rule in force, or their scopes differ.
        """
        return self._core.write_now(lambda tx: rulebooks.move(tx, id, above))

    def pin_insight(self, id: str, on: bool = True) -> Insight:
        """Pin an insight: it is always shown on its task type, and no plugin can retire it. `on=False` unpins it."""
        return self._core.write_now(lambda tx: edit_insights.pin(tx, id, on))

    def retire_insight(self, id: str) -> Insight:
        """Take an insight out of use, or reject one that waits for approval. The same one is not learned again."""
        return self._core.write_now(lambda tx: edit_insights.retire(tx, id))

    def approve_insight(self, id: str) -> Insight:
        """Put into use an insight that waits for approval. Whatever it replaces is retired, even a rule of your own.

        A comment that waits becomes a staff comment, for tasks like its own. Approving a staff comment makes it a rule.
        Approving a rule in `status().recheck` keeps it as it is.

        Raises:
            SetupError: The insight is unknown, or isn't waiting for approval.
        """
        return self._core.write_now(lambda tx: edit_insights.approve(tx, id))

    def review(self, on: bool = True) -> Event:
        """Turn review mode on or off. While it is on, new insights wait for approval, and no persona is written."""
        return self._switch("review", on)

    def freeze(self, on: bool = True) -> Event:
        """Pause learning, and keep using what was learned. Feedback is kept, and learned from after `freeze(False)`."""
        return self._switch("frozen", on)

    def _redacted(self, value: T) -> T:
        hooks = self._core.hooks
        return run_sync(Redactor(hooks).clean(value)) if hooks.impls("coevo_redact") else value

    def _switch(self, switch: switches.Switch, on: bool) -> Event:
        def turn(tx: Transaction) -> Event:
            switches.turn(tx, switch, bool(on))
            reason = f"a person turned {switch} {'on' if on else 'off'}"
            return history.add_event(tx, Event(kind="switched", reason=reason, data={switch: bool(on)}))

        return self._core.write_now(turn)

    # Undo

    def checkpoint(self, name: str) -> Event:
        """Name the current state of what was learned, so that `rollback` can return to it.

        Raises:
            SetupError: The name is empty, only a number, or already used.
        """
        return self._core.write_now(lambda tx: undo.checkpoint(tx, name))

    def checkpoints(self) -> dict[str, datetime]:
        """Return each checkpoint's name and the time when it was made."""
        return self._core.read_now(checkpoints.every)

    def undo(self, event: int) -> Event:
        """Take back one edit, approval, rule, load of examples or promotion by a person, and leave all else as it is.

        Args:
            event: The number of its event, as `events(by="people")` lists them.

        Raises:
            SetupError: It is no such change, or one of its rules has been changed again since.
        """
        return self._core.write_now(lambda tx: undo.undo(tx, event))

    def rollback(self, to: str | int, *, just_before: bool = False) -> Event:
        """Restore what was learned to an earlier state. Feedback that was waiting to be learned then waits again.

        Args:
            to: A checkpoint's name, or an event's number, to return to just after that event.
            just_before: Return to just before the event instead.

        Returns:
            The logged event. Its `data["undo"]` names a checkpoint that undoes this rollback.

        Raises:
            SetupError: There is no such checkpoint or event, or it is too old to restore.
        """
        return self._core.write_now(lambda tx: undo.rollback(tx, to, just_before))

    def forget(self, episode: str | Episode | None = None, *, scope: str | int | None = None) -> Event:
        """Erase an episode or a whole scope, and all text derived from it. A rollback can't bring it back.

        Such a task that is still running, in any process, is not recorded.

        Raises:
            SetupError: Both or neither were given, or nothing in the store matches.
        """
        if (episode is None) == (scope is None):
            raise SetupError("Name either an episode or a scope to forget.")
        return undo.forget(self._core, episode.id if isinstance(episode, Episode) else episode, _tag(scope))

    def promote(self, source: "Oversight", *, preview: bool = False) -> Promotion:
        """Bring in what another store has learned, as one step that can be undone. This store keeps its own.

        Args:
            source: An `Evolution` on the other store, which is only read.
            preview: Say what would change, and change nothing.

        Raises:
            SetupError: Both are the same store, or a task's rules would pass 32,000 characters.
        """
        if not isinstance(source, Oversight):
            raise SetupError(f"promote takes an Evolution, such as Evolution(store=...), not {source!r:.80}.")
        return promotion.promote(source._core, self._core, preview)

    def export_store(self, path: str | os.PathLike[str]) -> None:
        """Write the whole store to a JSON file, which `import_store` can read."""
        with self._core.database.snapshot() as tx:
            write_file(path, transfer.dump(tx), self._core.database.name)

    def export_trajectories(self, path: str | os.PathLike[str]) -> int:
        """Write each reply that was rewarded in practice as a line of JSON, for training. Return how many.

        A solver's `prompt` is rebuilt from its instructions, its briefing and its trace, without the framework's own
        markup. Its `completion` has each tool call and result, and then its reply. Text that the trace shortened stays
        shortened. In a team, the solver is the participant that gave the answer. A rollback keeps these replies.
        """
        rows = training_export.rows(self.events("rewarded"))
        write_file(path, "".join(json.dumps(row) + "\n" for row in rows), self._core.database.name)
        return len(rows)

    def import_store(self, path: str | os.PathLike[str]) -> None:
        """Load a file from `export_store` into this store, which must have no episodes or insights yet.

        Raises:
            StoreError: The file can't be read or isn't a valid export, or the store isn't empty.
        """
        try:
            data = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise StoreError(f"Can't read the export {path}: {getattr(error, 'strerror', None) or error}") from None
        self._core.write_now(lambda tx: transfer.load(tx, data))


def read_store(oversight: Oversight, query: Callable[[Transaction], T], last: int | None = None) -> T:
    """Run a read-only query, for the pages' charts."""
    return oversight._core.read_now(query, last)


def knowledge_of(oversight: Oversight) -> Knowledge:
    """What was learned, up to date, for the pages' counts."""
    oversight._core.knowledge.refresh()
    return oversight._core.knowledge


def _tag(given: str | int | None) -> str | None:
    return None if given is None else str(given)
