import json
import struct
import zipfile
from collections import Counter
from xml.sax.saxutils import escape

import pandas as pd
import pytest
from evtx import PyEvtxParser

import provgraph as pg
from tests.readers.cdm_logs import node_id

CHANNEL = "Microsoft-Windows-Sysmon/Operational"
TIME = "2023-08-16 04:53:48.446"


def guid(name):
    return "{" + node_id(name).upper() + "}"


def acting(name, image):
    return {"ProcessGuid": guid(name), "ProcessId": "20", "Image": image, "User": "LAB\\staff"}


def between(suffix):
    return {
        f"SourceProcess{suffix}": guid("payload"),
        "SourceImage": "C:\\Temp\\drop.exe",
        f"TargetProcess{suffix}": guid("lsass"),
        "TargetImage": "C:\\Windows\\lsass.exe",
    }


BROWSER, PAYLOAD = (
    acting("browser", "C:\\Apps\\Browser.exe"),
    acting("payload", "C:\\TEMP\\drop.exe"),
)
FLOW = {"Protocol": "tcp", "SourceIp": "198.51.100.2", "SourcePort": "50000"}
FLOW |= {"DestinationIp": "192.0.2.7", "DestinationPort": "443"}
PARENT = {"ParentProcessGuid": guid("shell"), "ParentImage": "C:\\Windows\\Explorer.EXE"}
STORY = [
    (11, {**BROWSER, "TargetFilename": "C:\\Temp\\Drop.EXE"}, "WRITE"),
    (1, {**PAYLOAD, **PARENT, "CommandLine": 'drop.exe "a<b" é'}, "FORK EXECUTE"),
    (7, {**PAYLOAD, "ImageLoaded": "C:\\Windows\\ws2_32.dll"}, "LOADLIBRARY"),
    (22, {**PAYLOAD, "QueryName": "C2.example.org"}, "SENDTO"),
    (3, {**PAYLOAD, **FLOW, "Initiated": "true"}, "CONNECT"),
    (3, {**PAYLOAD, **FLOW, "Initiated": "false"}, "ACCEPT"),
    (8, between("Guid"), "CREATE_THREAD"),
    (10, {**between("GUID"), "GrantedAccess": "0x1010"}, "READ"),
    (10, {**between("GUID"), "GrantedAccess": "0x1fffff"}, "MODIFY_PROCESS"),
    (10, {**between("GUID"), "GrantedAccess": "0x1400"}, "OTHER"),
    (13, {**PAYLOAD, "EventType": "SetValue", "TargetObject": "HKLM\\Run\\x"}, "WRITE"),
    (12, {**PAYLOAD, "EventType": "DeleteValue", "TargetObject": "HKLM\\RUN\\x"}, "UNLINK"),
    (17, {**PAYLOAD, "PipeName": "\\relay"}, "CREATE_OBJECT"),
    (18, {**BROWSER, "PipeName": "\\Relay"}, "CONNECT"),
    (23, {**PAYLOAD, "TargetFilename": "c:\\temp\\drop.exe"}, "UNLINK"),
    (5, PAYLOAD, "EXIT"),
    (16, {"Configuration": "sysmon.xml"}, ""),
]
ECS = {
    "ProcessGuid": "process.entity_id",
    "Image": "process.executable",
    "CommandLine": "process.command_line",
    "ParentProcessGuid": "process.parent.entity_id",
    "ParentImage": "process.parent.executable",
    "TargetFilename": "file.path",
    "PipeName": "file.name",
    "QueryName": "dns.question.name",
    "DestinationIp": "destination.ip",
}


def flat(number, data, channel=CHANNEL, host="WS1"):
    return json.dumps({"Channel": channel, "Hostname": host, "EventID": number, **data})


def evtx_dump(number, data, channel=CHANNEL):
    system = {"EventID": {"#attributes": {"Qualifiers": 0}, "#text": number}, "Channel": channel}
    if "Initiated" in data:
        data = {**data, "Initiated": data["Initiated"] == "true"}
    return json.dumps({"Event": {"System": {**system, "Computer": "WS1"}, "EventData": data}})


def winlogbeat(number, data, channel=CHANNEL):
    common = {"event_id": str(number), "channel": channel, "computer_name": "WS1"}
    return json.dumps({"winlog": {**common, "event_data": data}})


def winlogbeat_ecs(number, data, channel=CHANNEL):
    kept = {name: value for name, value in data.items() if name not in (*ECS, "UtcTime", "User")}
    record = json.loads(winlogbeat(number, kept, channel))
    for name in data.keys() & ECS.keys():
        *path, last = ECS[name].split(".")
        place = record
        for step in path:
            place = place.setdefault(step, {})
        place[last] = data[name]
    if "User" in data:
        record["user"] = {"domain": "LAB", "name": "staff"}
    return json.dumps({"@timestamp": "2023-08-16T06:53:48.446+02:00", **record})


def elasticsearch(*event):
    return f'{{"_index": "logs", "_source": {winlogbeat_ecs(*event)}}}'


def xml(number, data, channel=CHANNEL):
    items = "".join(f"\n<Data Name='{name}'>{escape(value)}</Data>" for name, value in data.items())
    return (
        "<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>"
        f"<EventID>{number}</EventID><Channel>{channel}</Channel><Computer>WS1</Computer></System>"
        f"<EventData>{items}</EventData></Event>"
    )


def xml_with_declarations(number, data, channel=CHANNEL):
    return f'Record {number}\n<?xml version="1.0" encoding="utf-8"?>\n{xml(number, data, channel)}'


def write(path, lines):
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    "spell",
    [flat, evtx_dump, winlogbeat, winlogbeat_ecs, elasticsearch, xml, xml_with_declarations],
)
def test_every_form_tells_the_same_story(tmp_path, spell):
    lines = [spell(1, {"SubjectUserName": "x"}, "Security")]
    lines += [spell(number, {"UtcTime": TIME, **data}) for number, data, _ in STORY]

    graph = pg.read_trace(write(tmp_path / "log", lines))

    events, nodes = graph.events, graph.nodes.set_index("id")
    assert events["type"].str[6:].tolist() == " ".join(types for *_, types in STORY).split()
    assert (events["time"] == pd.Timestamp(TIME, tz="UTC")).all()
    assert events["call"][1] == "Sysmon 1 ProcessCreate"
    assert graph.ledger.skipped == {"channel Security": 1, "Sysmon event 16 (no process)": 1}
    assert (graph.ledger.records, graph.ledger.inputs[0].events) == (len(lines), len(lines) - 2)
    payload = nodes.loc[node_id("payload")]
    assert payload[["name", "parent", "command_line", "user", "pid", "host"]].tolist() == [
        "drop.exe", node_id("shell"), 'drop.exe "a<b" é', "LAB\\staff", 20, "WS1",
    ]  # fmt: skip
    assert nodes.groupby("kind")["name"].agg(sorted).to_dict() == {
        "process": ["browser.exe", "drop.exe", "explorer.exe", "lsass.exe"],
        "file": ["c:\\temp\\drop.exe", "c:\\windows\\ws2_32.dll"],
        "socket": ["192.0.2.7:443", "198.51.100.2:50000", "c2.example.org"],
        "registry": ["hklm\\run\\x"],
        "pipe": ["\\relay"],
    }


def test_a_network_clock_that_is_adrift_gives_way_to_the_time_logged(tmp_path):
    def stamped(number, stated, logged):
        times = {"UtcTime": f"2023-08-{stated}", "TimeCreated": f"2023-08-15T09:53:{logged}Z"}
        return flat(number, {**times, **PAYLOAD, **FLOW})

    lines = [
        stamped(5, "16 04:53:10.000", "10.100"),
        stamped(3, "11 01:00:00.000", "20.500"),
        stamped(3, "16 04:53:28.000", "30.500"),
    ]

    times = pg.read_trace(write(tmp_path / "log", lines)).events["time"]

    assert times.dt.strftime("%d %H:%M:%S").tolist() == [f"16 04:53:{s}" for s in (10, 20, 28)]


def test_a_stale_guid_does_not_rename_its_process(tmp_path):
    later = {"UtcTime": TIME, **acting("payload", "C:\\later.exe"), "ImageLoaded": "C:\\a.dll"}
    lines = [flat(1, {"UtcTime": TIME, **PAYLOAD}), flat(7, later)]

    graph = pg.read_trace(write(tmp_path / "log", lines))

    assert list(graph.nodes["names"][0]) == ["drop.exe"]
    assert graph.events["program"].tolist() == ["drop.exe", "later.exe"]


def test_hosts_and_anonymous_pipes_stay_apart(tmp_path):
    missed = {"UtcTime": TIME, "ProcessGuid": guid("zero"), "Image": "<unknown process>"}
    lines = [
        flat(number, {**missed, "ProcessId": pid, field: value}, host=host)
        for host in ("WS1", "WS2", "ws2")
        for pid in ("4", "8")
        for number, field, value in (
            (11, "TargetFilename", "C:\\a"),
            (17, "PipeName", "<Anonymous Pipe>"),
        )
    ]
    kinds = pg.read_trace(write(tmp_path / "log", lines)).nodes["kind"]
    assert kinds.value_counts().to_dict() == {"process": 4, "file": 2, "pipe": 4}


@pytest.mark.parametrize(("spell", "line"), [(flat, 2), (xml, 7)])
@pytest.mark.parametrize(
    "damage", [lambda text: text[:-20], lambda text: text.replace("2023", "x")]
)
def test_a_malformed_record_names_its_line_or_is_counted(tmp_path, spell, line, damage):
    good = spell(5, {"UtcTime": TIME, **PAYLOAD})
    log = write(tmp_path / "log", [good, damage(good), good])

    with pytest.raises(pg.InputError, match=rf"log: line {line}\b"):
        pg.read_trace(log)
    graph = pg.read_trace(log, skip_invalid=True)
    assert (graph.n_events, graph.ledger.skipped) == (2, {"invalid record": 1})


def test_control_characters_in_xml_do_not_hide_an_event(tmp_path):
    record = xml(1, {"UtcTime": TIME, **PAYLOAD, "CommandLine": "a\x01b"})
    graph = pg.read_trace(write(tmp_path / "log", ["<Events>", record, "</Events>"]))
    assert graph.nodes["command_line"][0] == "a\\x01b"


def test_a_real_campaign_has_the_records_and_processes_that_json_shows(real_data):
    path = real_data("sysmon/campaign_02.zip")
    with zipfile.ZipFile(path) as archive:
        records = [json.loads(line) for line in archive.open(archive.namelist()[0])]
    other = Counter(f"channel {r['Channel']}" for r in records if r["Channel"] != CHANNEL)
    created = [r for r in records if r["Channel"] == CHANNEL and r["EventID"] == 1]

    graph = pg.read_trace(path)

    assert (graph.ledger.records, graph.ledger.skipped) == (len(records), other)
    found = graph.nodes.set_index("id").loc[[r["ProcessGuid"].strip("{}") for r in created]]
    assert found["command_line"].tolist() == [r["CommandLine"] for r in created]
    assert found["parent"].tolist() == [r["ParentProcessGuid"].strip("{}") for r in created]


def test_a_real_evtx_equals_its_xml_and_unused_chunks_are_normal(real_data, tmp_path):
    path = real_data("sysmon/sysmon.evtx")
    records = PyEvtxParser(str(path)).records()
    exported = write(tmp_path / "log.xml", [next(records)["data"] for _ in range(358)])

    binary, text = pg.read_trace(path), pg.read_trace(exported)

    assert binary.ledger.records == 358
    assert binary.node_table.equals(text.node_table)
    pd.testing.assert_frame_equal(
        *(g.events.drop(columns=["source", "record"]) for g in (binary, text))
    )


@pytest.mark.parametrize("cut", [False, True])
def test_damage_within_a_real_evtx_is_named(real_data, tmp_path, cut):
    content = bytearray(real_data("sysmon/sysmon.evtx").read_bytes())
    offset = 4096 + 2 * 65536
    if cut:
        del content[offset + 30_000 :]
    else:
        content[offset : offset + 8] = b"damaged!"
    (tmp_path / "log").write_bytes(content)

    with pytest.raises(pg.InputError, match=f"chunk at byte offset {offset}"):
        pg.read_trace(tmp_path / "log")
    assert 81 <= pg.read_trace(tmp_path / "log", skip_invalid=True).ledger.inputs[0].events < 357


def test_an_evtx_of_unused_chunks_is_empty_unless_its_header_counts_them(tmp_path):
    def evtx(n_used, chunks):
        header = b"ElfFile\0".ljust(42, b"\0") + struct.pack("<H", n_used)
        (tmp_path / "log").write_bytes(header.ljust(4096, b"\0") + chunks)
        return pg.read_trace(tmp_path / "log")

    assert evtx(0, bytes(65536) + b"leftover" * 8192).ledger.records == 0
    with pytest.raises(pg.InputError, match="byte offset 4096 is damaged"):
        evtx(1, b"leftover" * 8192)
    with pytest.raises(pg.InputError, match="cut off"):
        evtx(2, bytes(65536))
