"""The few steps that tell an incident's story, chosen from the many that its processes took."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from provgraph.explain.activity import NETWORK, Action, Step, listed
from provgraph.explain.causes import FOREVER, SECOND, Causes

MAX_NODES = 60

# Each kind of step may fill the graph up to a size of its own, which leaves room for the next.
_ROOM_FOR_ALERTS, _ROOM_FOR_PEERS, _ROOM_FOR_DESCENDANTS, _ROOM_FOR_CONTEXT = 42, 50, 54, 24
_PEERS_EACH, _FILES_EACH, _READS_EACH = 8, 4, 2
_MAX_CANDIDATES = 300
_NEARBY = 60 * SECOND
_RARE_USES = 20
_SERIAL_NUMBER = re.compile(r"\d{5,}")


class Selection:
    """The `steps` shown for a group of alerts, on at most `MAX_NODES` drawn nodes.

    `drawn` maps a key to the rows that are drawn as one node: sockets to one peer, files whose
    paths differ at most in a serial number, and childless processes that repeat a command.
    """

    def __init__(self, causes: Causes, alerts: list[int], cited: Mapping[int, list[int]]) -> None:
        self.causes, self.activity, self.facts = causes, causes.activity, causes.facts
        self.steps: set[Step] = set()
        self.drawn: dict[Hashable, list[int]] = {}
        self._keys: dict[int, Hashable] = {}

        shown = []
        for alert in alerts:
            path = causes.paths[alert]
            room = _ROOM_FOR_ALERTS if shown else MAX_NODES
            if self._admit([*path.steps, *path.triggers], room, [alert]):
                shown.append(alert)
        self.omitted = len(alerts) - len(shown)

        evidence = {
            alert: list(filter(None, map(self.activity.cited, cited.get(alert, []))))
            for alert in shown
        }
        own = {alert: self._own_steps(alert, evidence[alert]) for alert in shown}
        for alert in shown:
            self._admit_each(self._contacts(own[alert]), _ROOM_FOR_PEERS)
            self._admit_each(filter(self._is_telling, evidence[alert]), _ROOM_FOR_PEERS)
        for process in dict.fromkeys(row for alert in shown for row in causes.descendants(alert)):
            start = causes.start(process)
            if self._is_drawn(start.process) and self._admit([start], _ROOM_FOR_DESCENDANTS):
                own.setdefault(process, self._own_steps(process, []))
        for steps in own.values():
            self._admit_each(self._contacts(steps), MAX_NODES)
            self._admit_each(self._changes(steps), MAX_NODES)
        for steps in own.values():
            self._admit_each(self._reads(steps), _ROOM_FOR_CONTEXT)
        self._admit_each(self._siblings(shown), _ROOM_FOR_CONTEXT)

    def key(self, row: int) -> Hashable:
        """Return what identifies the drawn node of a row."""
        if row not in self._keys:
            node, key = self.facts.node(row), (row,)
            if node["remote_address"]:
                # A client's port is a passing detail.
                is_client = len(self.activity.on(row, Action.ACCEPT)) > 0
                key = ("peer", node["remote_address"], None if is_client else node["remote_port"])
            elif node["kind"] != "process" and node["name"]:
                key = (node["kind"], node["host"], _SERIAL_NUMBER.sub("*", node["name"]))
            elif node["parent"] is not None and not len(self.causes.children(row)):
                key = ("command", node["parent"], node["name"], node["command_line"], node["user"])
            self._keys[row] = key
        return self._keys[row]

    def _is_drawn(self, row: int) -> bool:
        return row in self.drawn.get(self.key(row), ())

    def _admit(self, steps: Sequence[Step], room: int, rows: Sequence[int] = ()) -> bool:
        """Add all of some steps, or none if their new nodes do not fit."""
        rows = [*rows, *(row for step in steps for row in (step.process, step.other) if row >= 0)]
        new = {self.key(row) for row in rows} - self.drawn.keys()
        if new and len(self.drawn) + len(new) > room:
            return False
        self.steps.update(steps)
        for row in rows:
            if not self._is_drawn(row):
                self.drawn.setdefault(self.key(row), []).append(row)
        return True

    def _admit_each(self, steps: Iterable[Step], room: int) -> None:
        for step in steps:
            self._admit([step], room)

    def _own_steps(self, process: int, evidence: list[Step]) -> np.ndarray:
        """Return a suspect's steps; of a hub's, only those around its part in the incident."""
        steps = self.activity.by(process)
        if not self.causes.is_hub(process):
            return steps
        acts = [step for step in self.steps if step.process == process] or evidence
        windows = [(step.first, FOREVER) for step in self.causes.tampering(process)]
        accepted = steps["first"][steps["action"] == Action.ACCEPT]
        for act in acts:
            if request := self.causes.request(process, act.first):
                later = accepted[accepted > act.first]
                windows.append((request.first, later[0] if len(later) else FOREVER))
            else:
                windows.append((act.first - _NEARBY, act.first + _NEARBY))
        if not windows:
            return steps
        first = steps["first"]
        inside = np.logical_or.reduce([(first >= start) & (first < end) for start, end in windows])
        earlier = steps["other"][first < min(windows)[0]][-_MAX_CANDIDATES:]
        habits = {self.key(row) for row in earlier.tolist() if row >= 0} - self.drawn.keys()
        steps = steps[inside][:_MAX_CANDIDATES]
        return steps[[row < 0 or self.key(row) not in habits for row in steps["other"].tolist()]]

    def _contacts(self, steps: np.ndarray) -> Iterator[Step]:
        """Yield steps with the network and on other processes."""
        steps = steps[np.isin(steps["action"], [*NETWORK, Action.TAMPER])][:_MAX_CANDIDATES]
        return self._few(
            (
                step
                for step in listed(steps)
                if step.action == Action.TAMPER or self.facts.node(step.other)["remote_address"]
            ),
            _PEERS_EACH,
        )

    def _changes(self, steps: np.ndarray) -> Iterator[Step]:
        yield from listed(steps[steps["action"] == Action.SELF][:_FILES_EACH])
        steps = steps[np.isin(steps["action"], [Action.WRITE, Action.ALTER])]
        steps = steps[self._is_rare(steps) | (steps["action"] == Action.ALTER)]
        changes = self.activity.rarest(steps, _MAX_CANDIDATES)
        yield from self._few(filter(self._is_named, changes), _FILES_EACH)

    def _reads(self, steps: np.ndarray) -> Iterator[Step]:
        libraries = steps["other"][steps["action"] == Action.LOAD]
        steps = steps[(steps["action"] == Action.READ) & ~np.isin(steps["other"], libraries)]
        reads = self.activity.rarest(steps[self._is_rare(steps)], _MAX_CANDIDATES)
        return self._few(filter(self._is_named, reads), _READS_EACH)

    def _siblings(self, alerts: list[int]) -> Iterator[Step]:
        """Yield the starts of what else was run in the sessions of the alerts."""
        for parent in dict.fromkeys(self.facts.node(alert)["parent"] for alert in alerts):
            if parent is not None and self._is_drawn(parent) and not self.causes.is_hub(parent):
                yield from map(self.causes.start, self.causes.children(parent)[:MAX_NODES].tolist())

    def _few(self, steps: Iterable[Step], count: int) -> Iterator[Step]:
        """Yield the steps on nodes that are drawn already, and on the first `count` new ones."""
        for step in steps:
            is_new = self.key(step.other) not in self.drawn
            if count or not is_new:
                count -= is_new
                yield step

    def _is_rare(self, steps: np.ndarray) -> np.ndarray:
        return self.activity.uses[steps["other"]] <= _RARE_USES * steps["repeats"]

    def _is_named(self, step: Step) -> bool:
        return bool(self.facts.node(step.other)["name"])

    def _is_telling(self, step: Step) -> bool:
        """Tell whether evidence adds to the graph: a command line already names its program."""
        if step.action in (Action.RUN, Action.START, Action.MINOR):
            return False
        return step.other < 0 or self._is_named(step)
