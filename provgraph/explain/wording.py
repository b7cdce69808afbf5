"""Steps in plain words: the entries of a timeline."""

from collections.abc import Iterable
from typing import Any

from provgraph.explain.activity import NETWORK, Action, Step
from provgraph.explain.facts import Facts, utc
from provgraph.graph.schema import EVENT_TYPES
from provgraph.graph.stages import STAGES, stages_of

_BY_ACTION = {
    Action.START: "started",
    Action.ACCEPT: "accepted",
    Action.CONNECT: "connected to",
    Action.SEND: "sent to",
    Action.RECEIVE: "received from",
}
_BY_TYPE = {
    "CHANGE_PRINCIPAL": "changed user or group",
    "CLOSE": "closed",
    "CREATE_OBJECT": "created",
    "CREATE_THREAD": "started a thread in",
    "EXECUTE": "ran",
    "LINK": "made the link",
    "LOADLIBRARY": "loaded",
    "LOGCLEAR": "cleared a log",
    "MMAP": "mapped",
    "MODIFY_FILE_ATTRIBUTES": "changed attributes of",
    "MODIFY_PROCESS": "modified",
    "MPROTECT": "changed memory protection",
    "OPEN": "opened",
    "READ": "read",
    "RECVFROM": "received from",
    "RECVMSG": "received from",
    "RENAME": "renamed a file to",
    "SENDMSG": "sent to",
    "SENDTO": "sent to",
    "SIGNAL": "signalled",
    "TRUNCATE": "truncated",
    "UNLINK": "deleted",
    "WRITE": "wrote",
}


def verb(event_type: str) -> str:
    """Return what a process did in an event of some type."""
    name = event_type.removeprefix("EVENT_")
    return _BY_TYPE.get(name, name.lower().replace("_", " "))


def step_verb(step: Step) -> str:
    return _BY_ACTION.get(Action(step.action)) or verb(EVENT_TYPES[step.code])


def timeline(facts: Facts, steps: Iterable[Step]) -> list[dict[str, Any]]:
    """Return an entry for each step in order of time, and one for all steps on a connection.

    The steps' events must have been fetched.
    """
    together: dict[Any, list[Step]] = {}
    for step in sorted(steps):
        key = (step.process, step.other) if step.action in NETWORK else step
        together.setdefault(key, []).append(step)
    return [_entry(facts, group) for group in together.values()]


def _entry(facts: Facts, steps: list[Step]) -> dict[str, Any]:
    step, event = steps[0], facts.event(steps[0].event)
    types = list(dict.fromkeys(EVENT_TYPES[each.code] for each in steps))
    other = facts.node(step.other) if step.other >= 0 else None
    target, details = facts.label(step.other) if other else "", []
    if other and step.action == Action.START and len(other["names"]) > 1:
        types.append("EVENT_EXECUTE")
    if other and step.action == Action.START:
        details.append(other["command_line"] or "")
    elif step.action in NETWORK:
        for word, action in (("sent", Action.SEND), ("received", Action.RECEIVE)):
            if size := sum(each.size for each in steps if each.action == action):
                details.append(f"{word} {size:,} bytes")
    elif step.size > 0 and step.action in (Action.READ, Action.WRITE):
        details.append(f"{step.size:,} bytes")
    elif step.action in (Action.SELF, Action.TAMPER, Action.MINOR):
        details.append(event["call"] or "")
    stages = {stage for name in types for stage in stages_of(name)}
    process = facts.node(step.process)
    is_last_user = event["user"] in (None, process["user"])
    return {
        "time": utc(step.first),
        "until": utc(max(each.last for each in steps)),
        "process": process["id"],
        "actor": facts.label(step.process),
        "user": facts.user(step.process) if is_last_user else event["user"],
        "verb": step_verb(step),
        "other": other and other["id"],
        "target": target,
        "detail": ", ".join(details),
        "events": sum(each.repeats for each in steps if each.event >= 0),
        "types": list(dict.fromkeys(types)),
        "stages": [stage for stage in STAGES if stage in stages],
        "file": event["source"],
        "record": event["record"],
    }


def entry_line(entry: dict[str, Any], *, actor: bool = True) -> str:
    """Return an entry of a timeline as one line."""
    words = [entry["actor"] if actor else "", entry["verb"], entry["target"]]
    detail = f": {entry['detail']}" if entry["detail"] else ""
    return f"{entry['time']}  {' '.join(filter(None, words))}{detail}"
