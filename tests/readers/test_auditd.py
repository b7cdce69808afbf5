import gzip
import itertools
import re
import shutil
import socket
import struct
import subprocess

import numpy as np
import pandas as pd
import pytest

import provgraph as pg
from provgraph.readers.auditd import log as auditd_log
from provgraph.readers.auditd.numbers import CALL_NAMES

X86_64, AARCH64 = "c000003e", "c00000b7"
AT_FDCWD = 0xFFFFFF9C


def encoded(text):
    return f'"{text}"' if re.fullmatch(r"[!#-~]*", text) else text.encode().hex().upper()


def path(name, role="NORMAL"):
    return "PATH", f"item=0 name={encoded(name)} inode=1 nametype={role}"


def inet(address, port):
    if ":" in address:
        packed = b"\n\0" + struct.pack(
            ">HI16sI", port, 0, socket.inet_pton(socket.AF_INET6, address), 0
        )
    else:
        packed = b"\2\0" + struct.pack(">H4s8x", port, socket.inet_aton(address))
    return "SOCKADDR", f"saddr={packed.hex().upper()}"


class Kernel:
    """Writes the records of system calls, a millisecond apart."""

    def __init__(self, arch=X86_64, prefix="", enriched=False):
        self.arch, self.prefix, self.enriched = arch, prefix, enriched
        self.serials = itertools.count(100)

    def record(self, kind, body, serial=None):
        serial = serial or next(self.serials)
        return (
            f"{self.prefix}type={kind} msg=audit({1700000000 + serial / 1000:.3f}:{serial}): {body}"
        )

    def call(self, name, pid, *arguments, result=0, ppid=1, exe="/bin/bash", more=(), user=1000):
        serial = next(self.serials)
        number = {v: k for k, v in CALL_NAMES[self.arch.encode()].items()}[name].decode()
        outcome = f" success={'no' if result < 0 else 'yes'} exit={result}"
        values = " ".join(f"a{i}={value:x}" for i, value in enumerate([*arguments, 0, 0, 0, 0][:4]))
        body = (
            f"arch={self.arch} syscall={number}{'' if name == 'exit_group' else outcome} {values} "
            f"items=0 ppid={ppid} pid={pid} auid=1000 uid=1000 gid=1000 euid={user} suid=0 fsuid=0 "
            f'egid=0 sgid=0 fsgid=0 tty=pts0 ses=1 comm="x" exe={encoded(exe)} key=(null)'
        )
        if self.enriched:
            body += f'\x1dARCH=x SYSCALL={name} AUID="staff" UID="staff" GID="staff" EUID="staff"'
        return [self.record(*record, serial) for record in [("SYSCALL", body), *more]]

    def execute(self, pid, ppid, *arguments):
        listed = " ".join(f"a{i}={encoded(value)}" for i, value in enumerate(arguments))
        more = [("EXECVE", f"argc={len(arguments)} {listed}"), path(arguments[0])]
        return self.call("execve", pid, ppid=ppid, exe=arguments[0], more=more)


def write(file, *calls):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for lines in calls for line in lines))
    return file


def processes(graph):
    return graph.nodes[graph.nodes["kind"] == "process"].set_index("id")


def download(kernel):
    curl = {"ppid": 10, "exe": "/usr/bin/curl"}
    created = [("CWD", f"cwd={encoded('/home/my files')}"), path("/home", "PARENT")]
    renamed = [
        ("CWD", 'cwd="/"'),
        path("x", "DELETE"),
        path("/tmp/y", "DELETE"),
        path("/tmp/y", "CREATE"),
    ]
    return [
        kernel.call(
            "openat", 10, AT_FDCWD, 0, 0o101, result=3, more=[*created, path("../x", "CREATE")]
        ),
        kernel.call("clone", 10, 0x1200011, result=11),
        kernel.call("dup3", 11, 3, 1, result=1, ppid=10),
        kernel.execute(11, 10, "/usr/bin/curl", "-H", 'a "b"', "é"),
        kernel.call("clone", 11, 0x3D0F00, result=12, **curl),
        kernel.call("connect", 11, 4, result=-111, more=[inet("2001:db8::1", 443)], **curl),
        kernel.call("connect", 11, 4, result=-115, more=[inet("192.0.2.7", 8080)], **curl),
        kernel.call("read", 11, 4, result=512, **curl),
        kernel.call("write", 11, 1, result=512, **curl),
        kernel.call("exit_group", 11, **curl),
        kernel.call("openat", 10, AT_FDCWD, result=5, more=[path("/home/")]),
        kernel.call("renameat", 10, 5, AT_FDCWD, more=renamed),
    ]


@pytest.mark.parametrize("kernel", [Kernel(), Kernel(AARCH64, "node=web ", enriched=True)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_descriptors_paths_and_addresses_are_followed(tmp_path, kernel, interleaved):
    calls = download(kernel)
    if interleaved:
        calls = [filter(None, lines) for lines in itertools.zip_longest(*calls)]

    graph = pg.read_trace(write(tmp_path / "audit.log", *calls))

    names = graph.nodes.set_index("id")["name"]
    events = graph.events.assign(on=graph.events["object"].map(names).astype("str").fillna(""))
    assert list(zip(events["type"].str[6:], events["on"], strict=True)) == [
        ("CREATE_OBJECT", "/home/x"), ("OPEN", "/home/x"), ("FORK", "curl"), ("DUP", "/home/x"),
        ("EXECUTE", "/usr/bin/curl"), ("CREATE_THREAD", ""), ("OTHER", ""),
        ("CONNECT", "192.0.2.7:8080"), ("READ", "192.0.2.7:8080"), ("WRITE", "/home/x"),
        ("EXIT", ""), ("OPEN", "/home"), ("RENAME", "/home/x"),
    ]  # fmt: skip
    assert events.loc[[1, 11], "inbound"].tolist() == [False, True]
    assert events.loc[6, ["call", "address"]].tolist() == ["connect (failed)", "2001:db8::1"]
    assert (events["size"][9], events["path2"][12]) == (512, "/tmp/y")
    curl = processes(graph).iloc[-1]
    assert (list(curl["names"]), names[curl["parent"]]) == (["bash", "curl"], "bash")
    assert curl["command_line"] == '/usr/bin/curl -H a "b" é'
    assert (curl["user_name"] == "staff") == kernel.enriched
    assert graph.ledger.skipped == {}


def split_arguments(kernel):
    first = 'argc=3 a0="echo" a1_len=12 a1[0]=6F6E65'
    return kernel.call(
        "execve", 5, exe="/bin/echo", more=[("EXECVE", first), ("EXECVE", ' a1[1]=207477 a2=""')]
    )


def test_split_arguments_and_the_title_of_a_running_process(tmp_path):
    kernel = Kernel()
    title = [("PROCTITLE", f"proctitle={encoded('sshd' + chr(0) + '-D')}")]
    log = write(
        tmp_path / "audit.log", split_arguments(kernel), kernel.call("close", 6, more=title)
    )

    lines = processes(pg.read_trace(log)).set_index("pid")["command_line"]

    assert (lines[5], lines[6]) == ("echo one tw ", "sshd -D")


@pytest.mark.parametrize("fork", ["vfork", "clone3"])
def test_a_child_logged_before_its_fork_is_one_process(tmp_path, fork):
    kernel = Kernel()
    opened = kernel.call("open", 10, result=3, more=[path("/etc/shadow")])
    forked = kernel.call(fork, 10, result=11)
    child = [
        kernel.execute(11, 10, "/bin/cat"),
        kernel.call("read", 11, 3, ppid=10, exe="/bin/cat"),
    ]

    graph = pg.read_trace(write(tmp_path / "audit.log", opened, *child, forked))

    assert graph.events["call"].tolist() == ["open", fork, "execve", "read"]
    assert graph.events["path"][3] == "/etc/shadow"
    assert processes(graph)["pid"].tolist() == [1, 10, 11]
    assert list(processes(graph)["names"].iloc[2]) == ["bash", "cat"]


def test_a_reused_pid_is_a_new_process(tmp_path):
    kernel = Kernel()
    calls = [
        kernel.call("fork", 10, result=11),
        kernel.execute(11, 10, "/bin/one"),
        kernel.call("fork", 10, result=11),
        kernel.execute(11, 10, "/bin/two"),
        kernel.call("exit_group", 11, ppid=10, exe="/bin/two"),
        kernel.execute(11, 10, "/bin/three"),
        kernel.execute(11, 20, "/bin/four"),
        kernel.call("close", 11, ppid=30, exe="/bin/four"),  # Adopted, and still the same.
        [kernel.record("SYSTEM_BOOT", "pid=1")],
        kernel.execute(11, 30, "/bin/five"),
    ]

    graph = pg.read_trace(write(tmp_path / "audit.log", *calls))

    found = processes(graph)
    assert found[found["pid"] == 11]["name"].tolist() == ["one", "two", "three", "four", "five"]
    assert (graph.events["type"] == "EVENT_FORK").sum() == 5
    assert graph.ledger.skipped == {"SYSTEM_BOOT record (no system call)": 1}


def test_pipes_and_unix_sockets_join_their_two_sides(tmp_path):
    kernel = Kernel()
    unix = [("SOCKADDR", "saddr=0100" + b"/run/log\0junk".hex().upper())]
    calls = [
        kernel.call("pipe2", 10, more=[("FD_PAIR", "fd0=3 fd1=4")]),
        kernel.call("fork", 10, result=11),
        kernel.call("write", 10, 4),
        kernel.call("read", 11, 3, ppid=10),
        kernel.call("bind", 20, 3, more=unix),
        kernel.call("connect", 10, 7, more=unix),
        kernel.call("accept", 20, 3, result=8),
        kernel.call("sendfile", 20, 8, 9),
    ]

    events = pg.read_trace(write(tmp_path / "audit.log", *calls)).events

    assert events["object"][2] == events["object"][3]
    assert events["object"][5] == events["object2"][7]
    assert events["path"][5] == "/run/log"


def test_a_socket_is_not_the_file_that_last_had_its_number(tmp_path):
    kernel = Kernel()
    uses = [
        ("bind", [inet("0.0.0.0", 80)]),
        ("accept", []),
        ("sendto", [inet("192.0.2.7", 53)]),
        ("recvmsg", []),
    ]
    calls = []
    for name, more in uses:
        calls.append(kernel.call("open", 10, result=3, more=[path("/etc/passwd")]))
        calls.append(kernel.call(name, 10, 3, result=4, more=more))

    graph = pg.read_trace(write(tmp_path / "audit.log", *calls))

    objects = graph.nodes.set_index("id").loc[graph.events["object"]]
    assert objects["kind"].tolist() == ["file", "socket"] * 4
    assert objects["name"].dropna().unique().tolist() == [
        "/etc/passwd",
        "0.0.0.0:80",
        "192.0.2.7:53",
    ]


def test_threads_that_were_waiting_at_exit_are_no_new_process(tmp_path):
    kernel = Kernel()
    waiting = [kernel.call("accept", 10, 3, result=-512) for _ in range(2)]

    log = write(tmp_path / "audit.log", kernel.call("exit_group", 10), *waiting)

    assert processes(pg.read_trace(log))["pid"].tolist() == [1, 10]


def test_a_program_run_through_proc_or_from_memory_is_named_by_exe(tmp_path):
    kernel = Kernel()
    calls = [
        kernel.call("execve", 10, exe="/usr/bin/runc", more=[path("/proc/self/exe")]),
        kernel.call("memfd_create", 11, result=3),
        kernel.call("execve", 11, exe="/memfd:x", more=[path("/proc/self/fd/3")]),
    ]

    graph = pg.read_trace(write(tmp_path / "audit.log", *calls))

    events = graph.events.query("type != 'EVENT_FORK'")
    assert processes(graph)["name"].dropna().tolist() == ["runc", "memfd:x"]
    assert events["path"].iloc[0] == "/usr/bin/runc"
    assert events["object"].iloc[1] == events["object"].iloc[2]


def test_the_reversed_records_of_ausearch_read_as_the_log(tmp_path):
    def calls():
        kernel = Kernel()
        return [*download(kernel), split_arguments(kernel)]

    shown = [["----", "time->Tue Nov 14 22:13:20 2023", *lines[::-1]] for lines in calls()]

    graph, expected = (pg.read_trace(write(tmp_path / "audit.log", *c)) for c in (shown, calls()))

    assert graph.node_table.equals(expected.node_table)
    pd.testing.assert_frame_equal(*(g.events.drop(columns="record") for g in (graph, expected)))


def test_a_rotated_set_reads_as_one_log_even_when_cut_within_a_call(tmp_path, monkeypatch):
    lines = [line for call in download(Kernel()) for line in call]
    whole = pg.read_trace(write(tmp_path / "whole/audit.log", lines))
    oldest = write(tmp_path / "set/audit.log.10.gz", lines[:2])
    oldest.write_bytes(gzip.compress(oldest.read_bytes()))
    write(tmp_path / "set/audit.log.2", lines[2:8])
    write(tmp_path / "set/audit.log", lines[8:])
    monkeypatch.setattr(auditd_log, "WINDOW", 2)

    rotated = pg.read_trace(tmp_path / "set")

    assert rotated.node_table.equals(whole.node_table)
    assert rotated.ledger.records == len(lines)
    pd.testing.assert_frame_equal(
        *(g.events.drop(columns=["source", "record"]) for g in (whole, rotated))
    )


@pytest.mark.parametrize("by_prefix", [False, True])
def test_hosts_stay_apart(tmp_path, by_prefix):
    single = pg.read_trace(write(tmp_path / "audit.log", *download(Kernel())))
    if by_prefix:
        both = zip(*(download(Kernel(prefix=f"node={host} ")) for host in "ab"), strict=True)
        logs = [write(tmp_path / "audit.log", *itertools.chain(*both))]
    else:
        kernels = {"a": Kernel(), "b": Kernel(AARCH64)}
        logs = [write(tmp_path / host / "audit.log", *download(k)) for host, k in kernels.items()]

    hosts = pg.read_trace(logs).nodes["host"].str[0]

    assert hosts.value_counts().to_dict() == {"a": single.n_nodes, "b": single.n_nodes}


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: ["garbage"],
        lambda lines: [lines[0][:90]],
        lambda lines: [lines[0], lines[1].replace('"/bin/ls"', "2F6")],
    ],
)
def test_a_malformed_record_names_its_line_or_is_counted(tmp_path, damage):
    kernel = Kernel()
    damaged = damage(kernel.execute(6, 1, "/bin/ls"))
    log = write(tmp_path / "audit.log", kernel.call("close", 5), damaged, kernel.call("close", 5))

    with pytest.raises(pg.InputError, match=r"audit\.log: line 2: "):
        pg.read_trace(log)
    graph = pg.read_trace(log, skip_invalid=True)
    assert graph.events["call"].tolist() == ["close", "close"]
    assert graph.ledger.skipped == {"invalid record": len(damaged)}


def test_damage_anywhere_is_accounted_for(tmp_path):
    content = write(tmp_path / "audit.log", *download(Kernel())).read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(60):
        damaged = bytearray(content)
        for place in rng.integers(100, len(content), 6):
            damaged[place] = rng.choice(list(b' ="09af-\xff'))
        (tmp_path / "audit.log").write_bytes(damaged)
        ledger = pg.read_trace(tmp_path / "audit.log", skip_invalid=True).ledger
        assert ledger.records == len(bytes(damaged).splitlines())
        assert ledger.inputs[0].events + sum(ledger.skipped.values()) <= ledger.records


def audit_tool(*command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]}, from the auditd package, is not installed")
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("arch", "name"), [(X86_64, "x86_64"), (AARCH64, "aarch64"), ("40000003", "i386")]
)
def test_call_numbers_agree_with_ausyscall(arch, name):
    listed = dict(line.split() for line in audit_tool("ausyscall", name, "--dump").splitlines()[1:])
    ours = {number.decode(): call for number, call in CALL_NAMES[arch.encode()].items()}
    assert len(ours) > 60
    assert ours.items() <= listed.items()


def assert_agrees_with_ausearch(log):
    shown = audit_tool("ausearch", "-i", "-if", str(log))
    events = pg.read_trace(log).events
    arguments = re.findall(r"type=EXECVE .*?: argc=\d+ a0=(.*)", shown)
    assert arguments
    assert sorted(events["command_line"].dropna()) == sorted(
        re.sub(r" a\d+=", " ", line).rstrip() for line in arguments
    )
    peers = events.dropna(subset="address")
    assert sorted(zip(peers["address"], peers["port"].astype(str), strict=True)) == sorted(
        re.findall(r"laddr=(\S+) lport=(\d+)", shown)
    )


def test_decoded_arguments_and_addresses_agree_with_ausearch(tmp_path):
    assert_agrees_with_ausearch(write(tmp_path / "audit.log", *download(Kernel())))


def test_real_arguments_agree_with_ausearch(real_data):
    assert_agrees_with_ausearch(real_data("auditd/auparse_test4.log"))


def test_real_logs_keep_every_system_call(real_data):
    interleaved = pg.read_trace(real_data("auditd/auparse_test3.log"))
    editing = pg.read_trace(real_data("auditd/audit_with_sshd_vim.log.xz"))

    assert (interleaved.ledger.records, interleaved.n_events) == (15, 7)
    assert set(processes(interleaved)["command_line"].dropna()) == {"bash", "sshd: burn [priv]"}
    assert editing.ledger.inputs[0].events == 525
    written = editing.events.query("type == 'EVENT_WRITE'")["path"]
    assert "/vagrant/unit_test/test.txt" in set(written)


def test_one_user_id_has_its_own_name_on_each_host(tmp_path):
    calls = [
        Kernel(prefix=f"node={host} ", enriched=host != "c").call("close", 5) for host in "abc"
    ]
    calls[1] = [calls[1][0].replace("staff", "guest")]

    found = processes(pg.read_trace(write(tmp_path / "audit.log", *calls))).query("pid == 5")

    assert found["user_name"].fillna("").tolist() == ["staff", "guest", ""]
