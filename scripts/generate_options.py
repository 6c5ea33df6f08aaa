"""Writes the stub that declares the generation options in Python: DESCRIPTOR_SET OUTPUT.

The .proto file is their one declaration. The clients, the command line, OpenAI's routes and the
server all take their names, types and help from this stub. A second stub, beside it, has the
comments of all messages and fields, which protoc's own stubs leave out.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)

_KINDS = {
    FieldDescriptorProto.TYPE_BOOL: "bool",
    FieldDescriptorProto.TYPE_DOUBLE: "float",
    FieldDescriptorProto.TYPE_FLOAT: "float",
    FieldDescriptorProto.TYPE_INT32: "int",
    FieldDescriptorProto.TYPE_INT64: "int",
    FieldDescriptorProto.TYPE_UINT64: "int",
    FieldDescriptorProto.TYPE_STRING: "str",
}
# Forms that the clients take as well, and convert.
_OTHER_FORMS = {"stop": "str | ", "json_schema": "Mapping[str, Any] | "}
_STUB = '''# Generated from inference.proto by `make stubs`. Do not edit.
"""The fields of GenerationOptions, for Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict


class OptionArguments(TypedDict, total=False):
    """One that is left out, or None, takes the model's default. See docs/api.md."""

{arguments}


@dataclass(frozen=True, slots=True)
class Options:
    """As the caller gave them: None inherits."""

{fields}


class OptionField(NamedTuple):
    kind: type
    is_repeated: bool
    about: str


OPTION_FIELDS = {{
{table}
}}
'''
_COMMENTS_STUB = '''# Generated from inference.proto by `make stubs`. Do not edit.
"""The first paragraph of each message's and field's comment, by its full name."""

COMMENTS = {{
{table}
}}
'''


def main(descriptors: Path, output: Path) -> None:
    (file,) = FileDescriptorSet.FromString(descriptors.read_bytes()).file
    comments = dict(_comments_of(file))
    table = "\n".join(f"    {name!r}: {about!r}," for name, about in comments.items() if about)
    output.with_name("inference_pb2_comments.py").write_text(
        _COMMENTS_STUB.format(table=table), encoding="utf-8"
    )
    output.write_text(_options_stub(file, comments), encoding="utf-8")


def _comments_of(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    by_path = {
        tuple(at.path): " ".join(at.leading_comments.partition("\n\n")[0].split())
        for at in file.source_code_info.location
    }
    for number, message in enumerate(file.message_type):
        path = FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, number
        yield f"{file.package}.{message.name}", by_path[path]
        for index, field in enumerate(message.field):
            if not (about := by_path[*path, DescriptorProto.FIELD_FIELD_NUMBER, index]):
                sys.exit(f"{message.name}.{field.name} needs a comment, which /docs shows")
            yield f"{file.package}.{message.name}.{field.name}", about


def _options_stub(file: FileDescriptorProto, comments: dict[str, str]) -> str:
    (options,) = (each for each in file.message_type if each.name == "GenerationOptions")
    entries = {entry.name: entry for entry in options.nested_type}  # of maps
    arguments, fields, table = [], [], []
    for field in options.field:
        name, about = field.name, comments[f"{file.package}.{options.name}.{field.name}"]
        entry = entries.get(field.type_name.rpartition(".")[2])
        if not (entry or field.type in _KINDS):
            sys.exit(f"GenerationOptions.{name} needs a type that is in {__file__}")
        if entry:
            kind, is_repeated = "dict", False
            annotation = f"Mapping[{', '.join(_KINDS[part.type] for part in entry.field)}]"
        else:
            kind, is_repeated = _KINDS[field.type], field.label == field.LABEL_REPEATED
            annotation = f"Sequence[{kind}]" if is_repeated else kind
        arguments.append(f"    {name}: {_OTHER_FORMS.get(name, '')}{annotation} | None")
        fields.append(f"    {name}: {annotation}{' = ()' if is_repeated else ' | None = None'}")
        table.append(f"    {name!r}: OptionField({kind}, {is_repeated}, {about!r}),")
    parts = {"arguments": arguments, "fields": fields, "table": table}
    return _STUB.format(**{name: "\n".join(lines) for name, lines in parts.items()})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
