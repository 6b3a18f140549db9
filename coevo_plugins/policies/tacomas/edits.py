"""The slow loop's edits. Whatever is proposed, what comes out is a valid graph and the reasons for what was dropped."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from coevo_plugins.policies.tacomas.graph import Edge, Graph, Node

_NAME_CHARS, _ROLE_CHARS = 40, 400


class Birth(BaseModel):
    """One parent gives a clone, or with a role a mutant. Two give a hybrid."""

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


@dataclass(frozen=True)
class Bounds:
    min_nodes: int
    max_nodes: int
    node_changes: int
    edge_changes: int


def apply(graph: Graph, edit: Edit, bounds: Bounds) -> tuple[Graph, list[str], list[str]]:
    """The new graph, what was done, and what was dropped."""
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
    # A node that the sink can't hear would only cost calls. Those that nobody reads go first, and bring their sources.
    while unheard := [name for name in draft.nodes if name not in draft.graph().order()]:
        name = min(unheard, key=lambda name: any(source == name for source, _ in draft.edges))
        draft.edges.append((name, graph.sink))
        draft.done.append(f"reconnect {name} -> {graph.sink}")
    return draft.graph(), draft.done, draft.dropped


class _Draft:
    """Each change returns the reason why it can't be made, or makes it."""

    def __init__(self, graph: Graph, bounds: Bounds) -> None:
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
        if problem := self._spent() or (old is not None and self._needed(old)):
            return problem
        # No memory is inherited: it holds what the parent's edges showed, and the child has edges of its own.
        self.nodes[name] = Node(
            role=role[:_ROLE_CHARS], profile=(parents or [self.nodes[old or self._sink]])[0].profile
        )
        if old is not None:
            del self.nodes[old]
            self.edges = [(name if a == old else a, name if b == old else b) for a, b in self.edges]
        self._node_changes += 1
        return None

    def remove(self, name: str) -> str | None:
        if problem := self._spent() or self._needed(name):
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

    def _spent(self) -> str | None:
        return "too many births and deaths" if self._node_changes >= self._bounds.node_changes else None

    def _needed(self, name: str) -> str | None:
        return "the sink stays" if name == self._sink else None if name in self.nodes else "there is no such node"
