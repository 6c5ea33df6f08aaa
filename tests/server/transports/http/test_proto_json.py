"""Every type of field has a JSON form, whether or not today's messages use it."""

import json

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from octavo.server.errors import CallError
from octavo.server.transports.http.bodies import parse
from octavo.server.transports.http.proto_json import as_json, as_message, body_of

FILE = """
name: "sample.proto" syntax: "proto3"
enum_type {
  name: "TextFormat"
  value { name: "TEXT_FORMAT_UNSPECIFIED" number: 0 }
  value { name: "TEXT_FORMAT_PLAIN_TEXT" number: 1 }
  value { name: "TEXT_FORMAT_HTML" number: 5 }
}
message_type {
  name: "Sample"
  field { name: "format" number: 1 type: TYPE_ENUM type_name: "TextFormat" }
  field { name: "formats" number: 2 type: TYPE_ENUM type_name: "TextFormat" label: LABEL_REPEATED }
  field { name: "audio" number: 3 type: TYPE_BYTES }
  field { name: "offset" number: 4 type: TYPE_INT64 }
  field { name: "rate" number: 5 type: TYPE_UINT32 }
}
"""
POOL = descriptor_pool.DescriptorPool()
POOL.Add(text_format.Parse(FILE, descriptor_pb2.FileDescriptorProto()))
Sample = message_factory.GetMessageClass(POOL.FindMessageTypeByName("Sample"))


def read(body):
    return as_message(Sample, parse(body_of(Sample.DESCRIPTOR), json.dumps(body).encode()))


def test_enums_bytes_and_long_integers_go_both_ways():
    body = {
        "format": "html",
        "formats": ["plain_text", "html"],
        "audio": "AP/7",
        "offset": -(2**63),
        "rate": 2**32 - 1,
    }
    message = Sample(format=5, formats=[1, 5], audio=b"\0\xff\xfb", offset=-(2**63), rate=2**32 - 1)
    assert read(body) == message
    assert json.loads(as_json(message)) == body
    assert json.loads(as_json(Sample()))["format"] is None


@pytest.mark.parametrize(
    ("field", "value"),
    [("format", "stop"), ("format", 5), ("audio", "not base64"), ("offset", 2**63), ("rate", -1)],
)
def test_a_value_that_its_field_cannot_hold_is_refused_by_name(field, value):
    with pytest.raises(CallError) as caught:
        read({field: value})
    assert caught.value.field == field
