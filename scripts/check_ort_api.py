"""Compares the kernels' ort_api.h with ONNX Runtime's header, in the folder given."""

import re
import subprocess
import sys
from pathlib import Path

OURS = Path(__file__).parents[1] / "engine/backends/cpu/kernels/ort_api.h"
TYPES = {"Float": "FLOAT", "Uint8": "UINT8", "Int32": "INT32", "Int64": "INT64", "Half": "FLOAT16"}


def main(include: str) -> int:
    text = OURS.read_text()
    entries = re.findall(r"constexpr Entry<[^;]*>\s+(\w+);", text)
    fields = re.findall(r"\(\*(\w+)\)|(\w+) = \w+;", text[text.index("struct CustomOp {") :])
    claims = [
        "kApiVersion <= ORT_API_VERSION",
        "kInvalidArgument == ORT_INVALID_ARGUMENT",
        *(f"offsetof(OrtApi, {name}) == {name}.index * sizeof(void*)" for name in entries),
        *(f"offsetof(OrtCustomOp, {a or b}) == offsetof(CustomOp, {a or b})" for a, b in fields),
        *(f"int(Type::k{a}) == ONNX_TENSOR_ELEMENT_DATA_TYPE_{b}" for a, b in TYPES.items()),
    ]
    source = f'#include "onnxruntime_c_api.h"\n#include "{OURS}"\nusing namespace octavo::ort;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
    failed = subprocess.run(command, input=source, text=True).returncode
    print(
        f"{len(entries)} functions and {len(fields)} fields: {'wrong' if failed else 'all match'}"
    )
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
