"""Applies the controller's proposed edits to the graph (the paper's slow loop).

Invalid edits are dropped with a reason, so the result is always a valid graph.
"""

from pydantic import BaseModel, Field

from coevo_plugins.policies.papers.tacomas.graph import Edge, Graph, Node
from coevo_plugins.policies.papers.tacomas.settings import Settings

_NAME_CHARS, _ROLE_CHARS = 40, 400


class Birth(BaseModel):
    """A node to add.

    With one parent it is a copy, with a new role if one is given. With two it combines their roles.
    """

    name: str
    role: str = ""
    parents: list[str] = Field(default_factory=list)
    replaces: str | None = None


class Edit(BaseModel):
    stop: bool = False
    add: list[Birth] = Field(default_factory=list)
    remove: list[str] = Field(default_factory=list)
    connect: list[Edge] = Field(default_factory=list)
    disconnect: list[Edge] = Field(default_factory=list)


def apply(graph: Graph, edit: Edit, bounds: Settings) -> tuple[Graph, list[str], list[str]]:
    """Returns the new graph, the changes that were made, and those that were dropped with their reasons."""
    draft = _Draft(graph, bounds)
    for birth in edit.add:
        draft.log(f"add {birth.name[:_NAME_CHARS]}", draft.add(birth))
    for name in edit.remove:
        draft.log(f"remove {name[:_NAME_CHARS]}", draft.remove(name))
    for verb, edges in (("disconnect", edit.disconnect), ("connect", edit.connect)):
        for edge in edges:
            draft.log(
                f"{verb} {edge[0][:_NAME_CHARS]} -> {edge[1][:_NAME_CHARS]}", draft.rewire(edge, verb == "connect")
            )
    # A node with no path to the sink would waste calls. Connect unread nodes first, which also connects their sources.
    while unconnected := [name for name in draft.nodes if name not in draft.graph().order()]:
        name = min(unconnected, key=lambda name: any(source == name for source, _ in draft.edges))
        draft.edges.append((name, graph.sink))
        draft.done.append(f"reconnect {name} -> {graph.sink}")
    return draft.graph(), draft.done, draft.dropped


class _Draft:
    """A graph being edited. Each editing method makes its change and returns None, or returns why it can't."""

    def __init__(self, graph: Graph, bounds: Settings) -> None:
        self.nodes, self.edges = dict(graph.nodes), list(graph.edges)
        self.done: list[str] = []
        self.dropped: list[str] = []
        self._sink, self._bounds = graph.sink, bounds
        self._node_changes = self._edge_changes = 0

    def graph(self) -> Graph:
        return Graph(nodes=self.nodes, edges=tuple(self.edges), sink=self._sink)

    def log(self, change: str, problem: str | None) -> None:
        if problem:
            self.dropped.append(f"{change}: {problem}")
        else:
            self.done.append(change)

    def add(self, birth: Birth) -> str | None:
        name, old = " ".join(birth.name.split()), birth.replaces or None
        if not name or len(name) > _NAME_CHARS or name in self.nodes:
            return "the name is empty, too long or taken"
        if any(parent not in self.nodes for parent in birth.parents) or len(birth.parents) > 2:
            return "its parents must be one or two known nodes"
        parents = [self.nodes[parent] for parent in birth.parents]
        if not (role := " ".join((birth.role or " ".join(parent.role for parent in parents)).split())):
            return "it has neither a role nor a parent"
        if old is None and len(self.nodes) >= self._bounds.max_nodes:
            return "the graph is full"
        if problem := self._over_limit() or (old is not None and self._cannot_remove(old)):
            return problem
        # The parent's memory isn't inherited: it came from the parent's inputs, and the new node has other inputs.
        like = (parents or [self.nodes[old or self._sink]])[0]
        self.nodes[name] = Node(role=role[:_ROLE_CHARS], profile=like.profile, answers=like.answers)
        if old is not None:
            del self.nodes[old]
            self.edges = [(name if a == old else a, name if b == old else b) for a, b in self.edges]
        self._node_changes += 1
        return None

    def remove(self, name: str) -> str | None:
        if problem := self._over_limit() or self._cannot_remove(name):
            return problem
        if len(self.nodes) <= self._bounds.min_nodes:
            return "the graph is at its smallest"
        del self.nodes[name]
        self.edges = [edge for edge in self.edges if name not in edge]
        self._node_changes += 1
        return None

    def rewire(self, edge: Edge, connect: bool) -> str | None:
        if any(name not in self.nodes for name in edge):
            return "there is no such node"
        if edge[0] == edge[1]:
            return "a node can't read itself"
        if (edge in self.edges) == connect:
            return "the edge already exists" if connect else "there is no such edge"
        if self._edge_changes >= self._bounds.edge_changes:
            return "too many edge changes"
        self.edges = [*self.edges, edge] if connect else [other for other in self.edges if other != edge]
        self._edge_changes += 1
        return None

    def _over_limit(self) -> str | None:
        return "too many node changes" if self._node_changes >= self._bounds.node_changes else None

    def _cannot_remove(self, name: str) -> str | None:
        if name == self._sink:
            return "the sink can't be removed"
        return None if name in self.nodes else "there is no such node"
