"""Whatever a client sends, it gets an answer or a status that blames the request."""

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.proto.v1 import inference_pb2 as pb
from support.servers import SERVICE

MODELS = {
    "Generate": ["tiny", "tiny-t5"],
    "GenerateStream": ["tiny", "tiny-t5"],
    "Score": ["tiny", "tiny-t5"],
    "Rerank": ["roberta"],
    "Embed": ["embed"],
    "Classify": ["bert", "roberta"],
    "Tag": ["bert-tag"],
    "Answer": ["bert-answer"],
    "Tokenize": ["tiny", "t5", "embed"],
}
SCALARS = {
    Field.TYPE_STRING: st.text(max_size=30)
    | st.sampled_from([" ", "\0", "\u0301", "</s>", "a" * 900]),
    Field.TYPE_INT32: st.integers(1, 4) | st.integers(0, 300) | st.integers(-(2**31), 2**31 - 1),
    Field.TYPE_UINT64: st.integers(0, 2**64 - 1),
    Field.TYPE_DOUBLE: st.floats(0, 1) | st.floats(),
    Field.TYPE_BOOL: st.booleans(),
}


def fields_of(descriptor):
    """A few of a message's fields, or all of a small one's, so that many requests are valid."""

    def values(field):
        if field.message_type and field.message_type.GetOptions().map_entry:
            return st.dictionaries(*map(values, field.message_type.fields), max_size=3)
        one = fields_of(field.message_type) if field.message_type else SCALARS[field.type]
        return st.lists(one, min_size=1, max_size=3) if field.is_repeated else one

    each = {field.name: values(field) for field in descriptor.fields}
    if len(each) > 3 or descriptor is pb.Prompt.DESCRIPTOR:
        names = st.sets(st.sampled_from(list(each)), min_size=1, max_size=3)
        return names.flatmap(lambda some: st.fixed_dictionaries({n: each[n] for n in sorted(some)}))
    return st.fixed_dictionaries(each)


@pytest.mark.slow
@pytest.mark.parametrize("method", MODELS)
def test_no_request_is_the_servers_fault(server, method):
    kind, statuses = getattr(pb, f"{method}Request"), set()
    damage = st.none() | st.none() | st.tuples(st.integers(0, 60), st.binary(max_size=3))

    @settings(max_examples=120)
    @given(fields_of(kind.DESCRIPTOR), st.sampled_from(MODELS[method]), damage)
    def send(fields, model, damage):
        request = kind(**fields | {"model": model})
        if "options" in fields and not request.options.max_tokens < 0:
            request.options.max_tokens = min(request.options.max_tokens or 5, 20)
        data = request.SerializeToString()
        if damage:
            data = data[: damage[0]] + damage[1] + data[damage[0] + 1 :]
        call = channel.unary_stream(f"/{SERVICE}/{method}")(data, timeout=60)
        try:
            assert list(call)
        except grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND"), error.details()
        statuses.add(call.code().name)

    with grpc.insecure_channel(server.address) as channel:
        send()
    assert {"OK", "INVALID_ARGUMENT"} <= statuses
    server.wait_until_idle()
