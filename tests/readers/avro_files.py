"""Avro containers put together by hand, so that any part can be wrong."""

import io
import json
import zlib

import cramjam
import fastavro

SYNC = b"S" * 16


def encoded(schema, value):
    file = io.BytesIO()
    fastavro.schemaless_writer(file, schema, value)
    return file.getvalue()


def header(schema, codec="null"):
    """`schema` may be JSON text already."""
    text = schema if isinstance(schema, str) else json.dumps(schema)
    meta = {"avro.schema": text.encode(), "avro.codec": codec.encode()}
    return b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, meta) + SYNC


def block(count, content, codec="null"):
    if codec == "deflate":
        content = zlib.compress(content, wbits=-15)
    elif codec == "snappy":
        content = bytes(cramjam.snappy.compress_raw(content)) + zlib.crc32(content).to_bytes(4)
    return encoded("long", count) + encoded("bytes", content) + SYNC
