"""The lines of an audit log, gathered into system calls, and the encodings of their values."""

import re
import socket
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from provgraph.graph.pool import NULL
from provgraph.readers.auditd.numbers import CALL_NAMES
from provgraph.readers.lines import Lines

# The records of one call may lie between those of others, but not this many calls apart.
WINDOW = 4096

HEADER = re.compile(rb"(?:node=(\S+) )?type=(\S+) msg=audit\((\d{1,10}\.\d{3}):(\d+)\):?")
_SYSCALL = re.compile(
    rb" +arch=(\w+) syscall=(\d{1,10})(?: per=\w+)?(?: success=(yes|no) exit=(-?\d{1,20}))?"
    rb" a0=([0-9a-f]+) a1=([0-9a-f]+) a2=([0-9a-f]+) a3=([0-9a-f]+) items=\d+"
)
_CALLER = re.compile(
    rb" ppid=(\d{1,10}) pid=(\d{1,10}) auid=\S+ uid=\S+ gid=\S+ euid=(\d+) .*? exe=([^\s\x1d]+)"
)
_FIELD = re.compile(rb"([\w\[\]]+)=([^\s\x1d]+)")
_ARGUMENT = re.compile(rb" a(\d+)(?:\[\d+\])?=([^\s\x1d]+)")
_ENRICHED = re.compile(rb'\x1d.*?SYSCALL=(\S+).*? EUID="([^"]*)"')
# Linux's address families, whatever system reads the log.
_UNIX, _INET, _INET6 = 1, 2, 10
_FORKS = frozenset(("fork", "vfork", "clone", "clone3"))
# What ausearch prints between events.
_SEPARATOR = re.compile(rb"\s*$|----|time->")


Peer = tuple[bytes | None, int]
NO_PEER: Peer = (None, NULL)


@dataclass(slots=True)
class Account:
    """What became of the lines of one file since the last batch."""

    records: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def reject(self, place: str, cause: str, n_records: int = 1) -> None:
        self.skipped["invalid record"] += n_records
        if not self.problems:
            self.problems.append(f"{place}: {cause}")


@dataclass(slots=True, eq=False)
class Call:
    """The records that share a host, time and serial number. `name` is None without a SYSCALL."""

    source: str
    line: int
    host: str
    time: int
    serial: bytes
    others: dict[bytes, list[bytes]] = field(default_factory=dict)
    name: str | None = None
    failed: bool = False
    result: int = 0
    arguments: Sequence[bytes] = ()
    pid: int = 0
    ppid: int = 0
    user: bytes = b""
    user_name: bytes | None = None
    exe: bytes = b""
    done: bool = False

    def argument(self, position: int) -> int:
        """Return an argument as the C int that descriptors, pids and flags are."""
        return (int(self.arguments[position], 16) + 2**31) % 2**32 - 2**31

    def fields(self, record_type: bytes) -> list[dict[bytes, bytes]]:
        """Return the fields of each record of a type."""
        return [dict(_FIELD.findall(body)) for body in self.others.get(record_type, ())]

    def value(self, record_type: bytes, name: bytes) -> bytes | None:
        """Return a field of the first record of a type, still encoded."""
        return self.fields(record_type)[0].get(name) if record_type in self.others else None

    def command_line(self) -> bytes | None:
        """Return execve's arguments, however they were split, or else the process title."""
        if b"EXECVE" not in self.others:
            title = decoded(self.value(b"PROCTITLE", b"proctitle"))
            return title and title.rstrip(b"\0").replace(b"\0", b" ")
        pieces = _ARGUMENT.findall(b" ".join(self.others[b"EXECVE"]))
        return b" ".join(
            b"".join(decoded(value) or b"" for _, value in argument)
            for _, argument in groupby(pieces, key=lambda piece: piece[0])
        )

    def peer(self) -> Peer:
        """Return the address and port in SOCKADDR, if it holds an internet address."""
        family, rest = self._socket_address()
        if family == _INET and len(rest) >= 6:
            return socket.inet_ntoa(rest[2:6]).encode(), int.from_bytes(rest[:2])
        if family == _INET6 and len(rest) >= 22:
            return socket.inet_ntop(socket.AF_INET6, rest[6:22]).encode(), int.from_bytes(rest[:2])
        return NO_PEER

    def socket_path(self) -> bytes | None:
        """Return the path in SOCKADDR, if it holds a Unix socket's; an abstract one begins "@"."""
        family, rest = self._socket_address()
        if family != _UNIX or not any(rest):
            return None
        return (rest if rest[0] else b"@" + rest[1:]).partition(b"\0")[0]

    def _socket_address(self) -> tuple[int, bytes]:
        address = bytes.fromhex((self.value(b"SOCKADDR", b"saddr") or b"").decode())
        return int.from_bytes(address[:2], "little"), address[2:]


def decoded(value: bytes | None) -> bytes | None:
    """Return text that the kernel wrote in quotes or, if it holds odd bytes, in hex.

    >>> decoded(b'"ls"'), decoded(b"612062"), decoded(b"(null)")
    (b'ls', b'a b', None)
    """
    if value is None or value in (b"(null)", b"(none)", b"?"):
        return None
    if value[0] != ord('"'):
        return bytes.fromhex(value.decode())
    if len(value) < 2 or value[-1] != ord('"'):
        raise ValueError("a quote is not closed")
    return value[1:-1]


class Grouper:
    """Takes lines and gives back calls, once no more of their records can follow."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, int, bytes], Call] = {}
        self._order: deque[Call] = deque()
        # Calls not yet given back that start a process, by its host and pid.
        self.forks: dict[tuple[str, int], list[Call]] = {}

    def add(self, lines: Lines, default_host: str, account: Account) -> None:
        text = lines.buffer[: lines.length - 1].tobytes()
        for number, line in enumerate(text.split(b"\n"), lines.first):
            header = HEADER.match(line)
            if header is None and _SEPARATOR.match(line):
                continue
            account.records += 1
            if header is None:
                cause = f"expected a raw or enriched audit record, found {line[:40]!r}"
                account.reject(f"{lines.source}: line {number}", cause)
                continue
            node, record_type, stamp, serial = header.groups()
            host = node.decode(errors="backslashreplace") if node else default_host
            key = host, min(int(stamp.replace(b".", b"")) * 1_000_000, 2**63 - 1), serial
            call = self._open.get(key)
            if call is None or (record_type == b"SYSCALL" and call.name is not None):
                call = self._open[key] = Call(lines.source, number, *key)
                self._order.append(call)
            if record_type != b"SYSCALL":
                call.others.setdefault(record_type, []).append(line[header.end() :])
            elif self._fill(call, line, header.end()):
                call.source, call.line = lines.source, number
                for records in call.others.values():
                    records.reverse()  # ausearch prints a call's records from last to first.
            else:
                account.reject(f"{lines.source}: line {number}", "a SYSCALL record lacks fields")

    def finished(self, leave: int) -> Iterator[Call]:
        """Yield the oldest calls, all but `leave` of them."""
        while len(self._order) > leave:
            call = self._order.popleft()
            self._open.pop((call.host, call.time, call.serial), None)
            if call.name in _FORKS:
                waiting = self.forks[call.host, call.result]
                waiting.remove(call)
                if not waiting:
                    del self.forks[call.host, call.result]
            yield call

    def _fill(self, call: Call, line: bytes, start: int) -> bool:
        """Give a call the fields of its SYSCALL record, and tell whether they were all there."""
        fields = _SYSCALL.match(line, start)
        caller = fields and _caller(line[fields.end() :])
        if not fields or not caller:
            return False
        arch, number, success, result, *call.arguments = fields.groups()
        call.failed, call.result = success == b"no", int(result or 0)
        call.ppid, call.pid, call.user, call.exe, call.user_name, stated_name = caller
        call.name = CALL_NAMES.get(arch, {}).get(number) or stated_name or f"syscall {int(number)}"
        if call.name in _FORKS:
            self.forks.setdefault((call.host, call.result), []).append(call)
        return True


@lru_cache(maxsize=1 << 12)
def _caller(text: bytes) -> tuple[int, int, bytes, bytes, bytes | None, str | None] | None:
    """Parse the end of a SYSCALL record, which a process repeats from call to call."""
    fields = _CALLER.match(text)
    if fields is None:
        return None
    user_name = name = None
    if enriched := _ENRICHED.search(text, fields.end()):
        user_name = enriched[2]
        # `exit` ends one thread only, and must not pass for the end of the process.
        name = None if enriched[1] == b"exit" else enriched[1].decode(errors="backslashreplace")
    return int(fields[1]), int(fields[2]), fields[3], fields[4], user_name, name
