"""Every type of field has a JSON form, whether or not today's messages use it."""

import json

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from octavo.proto.v1 import inference_pb2 as pb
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


@pytest.mark.parametrize("given", [{}, {"target": "a"}, {"prompt": {}, "target": "a"}])
def test_an_input_to_score_needs_its_prompt(given):
    with pytest.raises(CallError) as caught:
        parse(body_of(pb.ScoreRequest.DESCRIPTOR), json.dumps({"inputs": [given]}).encode())
    assert caught.value.field == "inputs[0].prompt"


def test_no_object_in_a_request_may_be_empty_but_its_options():
    def objects_in(message):
        for inner in filter(None, (field.message_type for field in message.fields)):
            if not inner.GetOptions().map_entry:
                yield from (inner, *objects_in(inner))

    def may_be_empty(message):
        try:
            parse(body_of(message), b"{}")
        except CallError:
            return False
        return True

    (service,) = pb.DESCRIPTOR.services_by_name.values()
    objects = {each for method in service.methods for each in objects_in(method.input_type)}
    assert [each.name for each in objects if may_be_empty(each)] == ["GenerationOptions"]
