"""The logs that a store holds, so that adding to it never counts an event twice."""

import hashlib
import json
import logging
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from provgraph.errors import InputError
from provgraph.graph import store
from provgraph.graph.ledger import InputLedger, Ledger
from provgraph.output import replacing
from provgraph.readers.plan import Plan
from provgraph.readers.reading import are_parts
from provgraph.readers.sources import Source

_FILE = "inputs.json"


class Mark(NamedTuple):
    """How a log is recognised under any name: by its stored size and its beginning."""

    size: int
    head_bytes: int
    head_sha256: str

    @classmethod
    def of(cls, source: Source, head_bytes: int | None = None) -> Self:
        head = source.head[:head_bytes]
        return cls(source.size, len(head), hashlib.sha256(head).hexdigest())


class Held:
    """A store's `ledger`, and the `marks` of its inputs by name. Both are empty without a store."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.ledger = path, Ledger()
        self.marks: dict[str, Mark] = {}
        self._carried: dict[str, Any] = {}
        if path is None:
            return
        self.ledger = store.read_ledger(path)
        if not (path / store.STATE).exists():
            raise InputError(
                f"{path}: has no {store.STATE} folder, so no log can be added to it; "
                "stores that ingest writes have one"
            )
        with store.reading(path):
            notes: dict[str, Any] = json.loads((path / store.STATE / _FILE).read_bytes())
            self.marks = {name: Mark(*mark) for name, mark in notes["marks"].items()}
            self._carried = notes["carried"]

    def is_new(self, source: Source, format_name: str) -> bool:
        """Tell whether a log is not yet held, and refuse one of which a part is."""
        given = InputLedger(source.name, format_name)
        lengths = {mark.head_bytes for mark in self.marks.values()}
        own = {length: Mark.of(source, length) for length in lengths}
        alike = [
            entry
            for entry in self.ledger.inputs
            if (mark := self.marks.get(entry.name))
            and own[mark.head_bytes].head_sha256 == mark.head_sha256
            and not are_parts(entry, given)
        ]
        if any(self.marks[entry.name].size == source.size for entry in alike):
            logging.getLogger(__name__).info("%s: is in the store already", source.name)
            return False
        if earlier := next((entry for entry in alike if entry.events), None):
            raise InputError(
                f"{source.name}: begins as {earlier.name} did when {self.path} took it in, but has "
                "another size, so those events would count twice; give only logs that are new"
            )
        return True

    def join(self, plan: Plan) -> None:
        """Put the held inputs first in the plan's ledger, and note the marks of the new ones."""
        taken = {entry.name for entry in self.ledger.inputs}
        for unit in plan.units:
            unit.carried = self._carried.get(unit.format.name, {})
            for given, entry in unit.entries.items():
                # A rotated log has the same name every day.
                names = (given if n == 1 else f"{given} ({n})" for n in count(1))
                entry.name = next(name for name in names if name not in taken)
                taken.add(entry.name)
            self.marks |= {unit.entries[s.name].name: Mark.of(s) for s in unit.sources}
        plan.ledger.inputs[:0] = self.ledger.inputs
        plan.ledger.ignored = list(dict.fromkeys(self.ledger.ignored + plan.ledger.ignored))

    def save(self, state_folder: Path, plan: Plan) -> None:
        """Write what a later addition must know of the held logs and the plan's, once read."""
        left = {unit.format.name: unit.left for unit in plan.units if unit.format.joint}
        with replacing(state_folder / _FILE) as scratch:
            scratch.write_text(json.dumps({"marks": self.marks, "carried": self._carried | left}))
