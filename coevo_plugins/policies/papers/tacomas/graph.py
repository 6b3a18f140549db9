"""The graph of agents. Each node has a role, edges say whose output it reads, and the sink gives the final answer."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from coevo_plugins import Policy, Profile

Edge = tuple[str, str]
"""(source, reader): the second node reads the first one's output."""

ROLES = {
    name: Policy().prompt(f"tacomas_{name}") for name in ("planner", "searcher", "calculator", "verifier", "reflector")
}
_SOLVERS = ("calculator", "verifier")
_EDGES = (
    ("planner", "searcher"),
    ("planner", "calculator"),
    ("searcher", "verifier"),
    ("calculator", "verifier"),
    ("verifier", "reflector"),
)


class Node(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: str
    profile: str
    instructions: str = ""
    memory: str = ""
    answers: bool = False
    """Whether, with a verifier, it offers a whole answer of its own."""
    approach: str = ""
    """Stands in for its role when the verifier checks its answer."""


class Graph(BaseModel):
    model_config = ConfigDict(frozen=True)

    nodes: dict[str, Node]
    edges: tuple[Edge, ...]
    sink: str

    @classmethod
    def of_roles(
        cls, staff: Sequence[Profile], roles: Mapping[str, str] = ROLES, approaches: Mapping[str, str] | None = None
    ) -> Self:
        """A graph of the paper's roles. The first profile is the sink, and the rest fill the roles back from it."""
        profiles = {name: staff[at % len(staff)].id for at, name in enumerate(reversed([*roles]))}
        nodes = {
            name: Node(
                role=role, profile=profiles[name], answers=name in _SOLVERS, approach=(approaches or {}).get(name, "")
            )
            for name, role in roles.items()
        }
        return cls(nodes=nodes, edges=tuple(edge for edge in _EDGES if {*edge} <= nodes.keys()), sink="reflector")

    @classmethod
    def of_agents(cls, roles: Sequence[tuple[Profile, str]]) -> Self:
        """A graph with one node for each agent. The last is the sink, and reads all the others."""
        nodes = {profile.agent: Node(role=role, profile=profile.id) for profile, role in roles}
        *others, sink = nodes
        return cls(nodes=nodes, edges=tuple((name, sink) for name in others), sink=sink)

    def alone(self) -> Self:
        """The sink, as its agent would work unwrapped."""
        node = Node(role="", profile=self.nodes[self.sink].profile)
        return self.model_copy(update={"nodes": {self.sink: node}, "edges": ()})

    def sources(self, name: str) -> list[str]:
        return [source for source, reader in self.edges if reader == name]

    def order(self) -> list[str]:
        """The nodes that have a path to the sink, each after its sources. An edge that closes a cycle is ignored."""
        seen, order = set(), []

        def visit(name: str) -> None:
            if name not in seen:
                seen.add(name)
                for source in self.sources(name):
                    visit(source)
                order.append(name)

        visit(self.sink)
        return order

    def without_memory(self) -> Self:
        """A copy without the nodes' instructions and memory."""
        nodes = {name: node.model_copy(update={"instructions": "", "memory": ""}) for name, node in self.nodes.items()}
        return self.model_copy(update={"nodes": nodes})
