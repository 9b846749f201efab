"""What the server knows of its nodes. Flower gives them random ids, and no names."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from mfgfl.errors import InputError
from mfgfl.text import composed
from mfgfl.warnings import log_warning

_FLOWERS_NO_QUERY = "No query function"
_LARGEST_SIZE = 2**63


class Nodes:
    """Asks each node once for its name and size. `size_key` is the size's key in a node's answer."""

    def __init__(self, size_key: str, timeout: float) -> None:
        self._size_key = size_key
        self._timeout = timeout
        self._answers: dict[int, Message | None] = {}

    def ask(self, grid: Grid, nodes: list[int]) -> None:
        if new := [node for node in nodes if node not in self._answers]:
            questions = [Message(RecordDict(), node, MessageType.QUERY) for node in new]
            replies = grid.send_and_receive(questions, timeout=self._timeout)
            self._answers |= dict.fromkeys(new) | {reply.metadata.src_node_id: reply for reply in replies}

    def client_of(self, node: int) -> str | int:
        """The node's name, or its id if it gave none."""
        name, _ = self._answer(node, "name")
        return node if name is None else composed(str(name))

    def size_of(self, node: int, need: str) -> float:
        """`need` says why the size is needed, for the error if the node gave none."""
        size, cause = self._answer(node, self._size_key)
        if size is None:
            raise InputError(f"{need}, and node {node} did not give its own. {cause}")
        return float(size)

    def usable_size(self, node: int) -> float | None:
        size, _ = self._answer(node, self._size_key)
        return size if isinstance(size, int | float) and 0 < size < _LARGEST_SIZE else None

    def one_of_each_client(self, nodes: list[int], warns: bool) -> list[int]:
        """The newest node of each name. One whose query failed is left out, as it may be a client's second."""
        by_client: dict[str | int, int] = {}
        doubts = {}
        for node in self._oldest_first(nodes):
            reply = self._answers[node]
            name, cause = self._answer(node, "name")
            if reply is None or (reply.has_error() and _FLOWERS_NO_QUERY not in str(reply.error.reason)):
                doubts["A node whose query fails never trains."] = f"Node {node} gave no name. {cause}"
                continue
            if name is None:
                doubt = "A node with no name counts as a client, so ε does not hold for a client with two."
                doubts[doubt] = f"Node {node} gave none. {cause}"
            by_client[self.client_of(node)] = node
        if warns:
            for doubt, example in doubts.items():
                log_warning(f"{doubt} {example}")
        return list(by_client.values())

    def in_order_of_names(self, nodes: list[int], planned: Iterable[str], is_first_round: bool) -> list[int]:
        """The nodes of the planned clients in the plan's order, and then any others."""
        by_name: dict[str, int] = {}
        for node in self._oldest_first(nodes):
            name, cause = self._answer(node, "name")
            if name is None:
                if is_first_round:
                    log_warning(f"The seed does not fix the cohorts, as node {node} gave no name. {cause}")
                return nodes
            if is_first_round and composed(str(name)) in by_name:
                raise InputError(f"Two nodes are called {name!r}. Give each the name of its own client.")
            # A node that is restarted replaces its old id, which Flower still lists for a while.
            by_name[composed(str(name))] = node
        places = {name: place for place, name in enumerate(planned)}
        return [by_name[name] for name in sorted(by_name, key=lambda name: (places.get(name, len(places)), name))]

    def _oldest_first(self, nodes: list[int]) -> list[int]:
        connected = set(nodes)
        return [node for node in self._answers if node in connected]

    def _answer(self, node: int, key: str) -> tuple[Any, str]:
        """The value in the node's reply to the query, or None, and what would explain its lack."""
        reply = self._answers[node]
        remedy = f"The ClientApp needs an @app.query() function whose reply holds '{key}'."
        if reply is None:
            return None, f"There was no reply within {self._timeout:g} s."
        if reply.has_error():
            return None, remedy if _FLOWERS_NO_QUERY in str(reply.error.reason) else f"It failed: {reply.error.reason}"
        records = [*reply.content.metric_records.values(), *reply.content.config_records.values()]
        return next((record[key] for record in records if key in record), None), remedy
