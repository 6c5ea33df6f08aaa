"""Writes the stub that declares the generation options in Python: DESCRIPTOR_SET OUTPUT.

The .proto file is their one declaration. The clients, the command line, OpenAI's routes and the
server all take their names, types and help from this stub.
"""

import sys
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


def main(descriptors: Path, output: Path) -> None:
    (file,) = FileDescriptorSet.FromString(descriptors.read_bytes()).file
    number = [message.name for message in file.message_type].index("GenerationOptions")
    comments = {tuple(at.path): at.leading_comments for at in file.source_code_info.location}
    within = (
        FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER,
        number,
        DescriptorProto.FIELD_FIELD_NUMBER,
    )
    entries = {entry.name: entry for entry in file.message_type[number].nested_type}  # of maps
    arguments, fields, table = [], [], []
    for index, field in enumerate(file.message_type[number].field):
        name, about = field.name, " ".join(comments[*within, index].split())
        entry = entries.get(field.type_name.rpartition(".")[2])
        if not about or not (entry or field.type in _KINDS):
            sys.exit(f"GenerationOptions.{name} needs a comment, and a type that is in {__file__}")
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
    text = _STUB.format(**{name: "\n".join(lines) for name, lines in parts.items()})
    output.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
