"""First contacts: when each process first started, ran, wrote, read or spoke to each node.

A log repeats itself, so these few rows hold all that the default detector needs of it.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from provgraph.graph.edges import type_codes
from provgraph.graph.provenance import ProvenanceGraph
from provgraph.graph.schema import EVENT_TYPES, KINDS, Kind, type_code, type_mask


class Act(IntEnum):
    """What a process did to a node."""

    START = 0
    RUN = 1
    LOAD = 2
    WRITE = 3
    READ = 4
    ACCEPT = 5
    CONNECT = 6
    TALK = 7
    INJECT = 8
    TAMPER = 9
    INSPECT = 10


_MEANINGS = (
    (Act.START, Kind.PROCESS, "FORK CLONE EXECUTE CHANGE_PRINCIPAL"),
    (Act.INJECT, Kind.PROCESS, "CREATE_THREAD WRITE"),
    (Act.TAMPER, Kind.PROCESS, "MODIFY_PROCESS"),
    (Act.INSPECT, Kind.PROCESS, "READ"),
    (Act.RUN, Kind.FILE, "EXECUTE"),
    (Act.LOAD, Kind.FILE, "LOADLIBRARY INIT_MODULE FINIT_MODULE"),
    (Act.WRITE, Kind.FILE, "WRITE CREATE_OBJECT RENAME LINK UPDATE SPLICE"),
    (Act.READ, Kind.FILE, "READ MMAP OPEN"),
    (Act.WRITE, Kind.PIPE, "WRITE"),
    (Act.READ, Kind.PIPE, "READ"),
    (Act.ACCEPT, Kind.SOCKET, "ACCEPT"),
    (Act.CONNECT, Kind.SOCKET, "CONNECT"),
    (Act.TALK, Kind.SOCKET, "READ RECVFROM RECVMSG SENDMSG SENDTO WRITE"),
)
_ACTS = np.full((len(EVENT_TYPES), len(KINDS)), -1, dtype=np.int8)
for _act, _kind, _types in _MEANINGS:
    _ACTS[type_mask(_types.split()), _kind] = _act

# What counts in these is the second object, if there is one: the new connection or name.
_SECOND_MATTERS = type_mask(["ACCEPT", "RENAME", "LINK", "UPDATE", "SPLICE"])
_OPEN, _RENAME, _WRITE = map(type_code, ("OPEN", "RENAME", "WRITE"))
_COLUMNS = ("time", "type", "subject", "object", "object2", "inbound", "user")


class Contacts(NamedTuple):
    """Tables in order of time, with the `time` and the `event` row of each first occasion.

    `acts` has `process`, `act` and `other`, a node row; `users` has `process` and `user`.
    """

    acts: pd.DataFrame
    users: pd.DataFrame


def node_kinds(graph: ProvenanceGraph) -> np.ndarray:
    """Return the `Kind` of each node."""
    return pc.index_in(graph.node_table["kind"], pa.array(KINDS)).to_numpy().astype(np.int8)


def first_contacts(graph: ProvenanceGraph) -> Contacts:
    """Scan the events once, in memory that follows distinct contacts and not events."""
    # The extra last entry serves row -1, "no node".
    kinds = np.append(node_kinds(graph), np.int8(Kind.UNKNOWN))
    acts = [_NO_ACTS]
    users = [_NO_USERS]
    for batch in graph.event_batches(_COLUMNS):
        times = batch["time"].array.view("int64")
        types, process = type_codes(batch["type"]), batch["subject"].to_numpy()
        # Audit rules seldom cover reads and writes; the mode of the open is then all there is.
        types = np.where((types == _OPEN) & ~batch["inbound"].to_numpy(), _WRITE, types)
        second = batch["object2"].to_numpy()
        other = np.where(_SECOND_MATTERS[types] & (second >= 0), second, batch["object"])
        act = _ACTS[types, kinds[other]]
        # A file that keeps its node when it is renamed has gained no content.
        act[(types == _RENAME) & (other == batch["object"].to_numpy())] = -1

        keys = (process.astype(np.int64) * len(kinds) + other) * len(Act) + act
        rows = _earliest(keys, times, (act >= 0) & (process >= 0) & (process != other))
        found = {"process": process[rows], "act": act[rows], "other": other[rows]}
        acts.append(pd.DataFrame(found | {"time": times[rows], "event": batch.index[rows]}))

        user = batch["user"].cat.codes.to_numpy()
        rows = _earliest(process.astype(np.int64) << 32 | user, times, (user >= 0) & (process >= 0))
        found = {"process": process[rows], "user": batch["user"].array[rows].astype("str")}
        users.append(pd.DataFrame(found | {"time": times[rows], "event": batch.index[rows]}))
    return Contacts(_merge(acts, ["process", "act", "other"]), _merge(users, ["process", "user"]))


def _earliest(keys: np.ndarray, times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the row of the earliest wanted occurrence of each key."""
    rows = np.flatnonzero(wanted)
    keys, times = keys[rows], times[rows]
    # Most repeats follow one another, and dropping those is far cheaper than hashing them.
    fresh = np.ones(len(rows), dtype=bool)
    fresh[1:] = (keys[1:] != keys[:-1]) | (times[1:] < times[:-1])
    order = np.flatnonzero(fresh)[np.argsort(times[fresh], kind="stable")]
    return rows[order[~pd.Index(keys[order]).duplicated()]]


def _merge(parts: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True)
    parts.clear()
    table = table.take(np.argsort(table["time"].to_numpy(), kind="stable"))
    return table.drop_duplicates(keys, ignore_index=True)


def _empty(**types: str) -> pd.DataFrame:
    types |= {"time": "int64", "event": "int64"}
    return pd.DataFrame(columns=list(types)).astype(types)


_NO_ACTS = _empty(process="int32", act="int8", other="int32")
_NO_USERS = _empty(process="int32", user="str")
