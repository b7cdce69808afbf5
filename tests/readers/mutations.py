"""Ways to damage a log: blindly, by the word and line, and within an Avro schema."""

import copy
import re

from tests.readers.cdm_logs import SCHEMA

_PIECES = [b"\xff" * 11, b"\xfe\xff\x7f", b"\x01", b"\\", b"\\ud83d", b'"', b"[" * 200, b"{", b"\n"]
_WORD = re.compile(rb"[\w./\\:-]+")
_ODD_WORDS = [
    *b"0 -1 1e999 0.5 null true {} [] (null) ? ffffffff 0x".split(),
    *b"\\ud800 \\u0000 &#0; \xff \xc2\xb2".split(),
    *(b"%d" % number for number in (2**31, 2**63 - 1, 2**63, -(2**63), 10**20 - 1)),
    *(b"", b"9" * 5000, b"0001-01-01T00:00:00+23:59", b"00000000-0000-0000-0000-000000000000"),
]
_TYPES = ["null", "boolean", "int", "long", "double", "bytes", "string", "UUID", "TCCDMDatum"]
# Some of these are wanted fields, and some are the wrappers that the decoders look through.
_FIELD_NAMES = ["uuid", "subject", "hostId", "type", "properties", "size", "map", "array", "datum"]


def damaged_bytes(content, rng):
    """Overwrite, insert or drop a few bytes, and sometimes cut off the end."""
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        piece = rng.randbytes(1) if rng.random() < 0.7 else rng.choice(_PIECES)
        changed[at : at + (len(piece) if rng.random() < 0.7 else rng.randrange(4))] = piece
    return bytes(changed[: rng.randrange(len(content))] if rng.random() < 0.2 else changed)


def damaged_words(content, rng):
    """Swap words and lines. The syntax mostly survives, so the damage reaches the rules."""
    lines, words = content.split(b"\n"), _WORD.findall(content)
    for _ in range(rng.randint(1, 8)):
        row = rng.randrange(len(lines))
        if rng.random() < 0.25:
            lines[row : row + rng.randrange(2)] = [rng.choice(lines)]
        elif found := list(_WORD.finditer(lines[row])):
            start, end = rng.choice(found).span()
            word = rng.choice(rng.choice([words, _ODD_WORDS]))
            lines[row] = lines[row][:start] + word + lines[row][end:]
    return b"\n".join(lines)


def changed_schema(rng):
    """Return the CDM schema with other types or names for a few fields. It may not be valid."""
    schema = copy.deepcopy(SCHEMA)
    _, holder, datum, *_ = schema["fields"]
    records = [schema, holder["type"][1], *datum["type"]]
    for _ in range(rng.randint(1, 6)):
        field = rng.choice(rng.choice(records)["fields"])
        if rng.random() < 0.2:
            field["name"] = rng.choice(_FIELD_NAMES)
        elif field["name"] not in ("hostId", "unused", "CDMVersion"):
            field["type"] = _any_type(rng)
            field.pop("default", None)
    return schema


def _any_type(rng):
    name = f"T{rng.getrandbits(32)}"
    match rng.randrange(12):
        case 0:
            return {"type": "array", "items": _any_type(rng)}
        case 1:
            return {"type": "map", "values": rng.choice(["string", _any_type(rng)])}
        case 2:
            return [*rng.sample(_TYPES, rng.randrange(3)), _any_type(rng)]
        case 3:
            return {"type": "fixed", "name": name, "size": rng.choice([-1, 0, 1, 16, 17, 2**62])}
        case 4:
            return {"type": "enum", "name": name, "symbols": ["A", "B"][: rng.randrange(3)]}
        case 5:
            names = rng.sample(_FIELD_NAMES, rng.randrange(3))
            fields = [{"name": field, "type": _any_type(rng)} for field in names]
            return {"type": "record", "name": name, "fields": fields}
    return rng.choice(_TYPES)


def any_value(schema, named, rng):
    """Return a value of a parsed schema, whose `named` types fastavro has collected."""
    if isinstance(schema, list):
        return any_value(rng.choice(schema), named, rng)
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    match schema["type"]:
        case "record":
            return {f["name"]: any_value(f["type"], named, rng) for f in schema["fields"]}
        case "array":
            return [any_value(schema["items"], named, rng) for _ in range(rng.randrange(3))]
        case "map":
            keys = rng.sample([*_FIELD_NAMES, "exec", "port", "path"], rng.randrange(3))
            return {key: any_value(schema["values"], named, rng) for key in keys}
        case "fixed":
            return bytes([rng.randrange(4)]) * min(schema["size"], 20)
        case "enum":
            return rng.choice(schema["symbols"])
        case "string":
            return rng.choice(["", "7", "/bin/sh", "EVENT_EXECUTE", "EVENT_FORK", "SUBJECT_THREAD"])
        case "int" | "long":
            return rng.choice([0, -1, 7, 2**31 - 1])
    return {"null": None, "boolean": True, "double": 0.5, "bytes": b"\xff"}[schema["type"]]
