"""A small way to write ONNX graphs: `g.Add(x, g.Mul(y, 0.5))`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

OPSET = 23
DOMAIN = "octavo"
CONTRIB = "com.microsoft"  # ONNX Runtime's own operators
_IR_VERSION = 11

Value = ir.Value
FLOAT, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64


class Builder:
    """Any capitalized attribute is a standard operator.

    An input may be a value, None (left out) or a constant: an array, a float (fp32), or an int or
    a list of ints (int64).
    """

    def __init__(self, names: Iterator[int] | None = None) -> None:
        self._names = names or itertools.count()  # shared with subgraphs, whose scopes nest
        self._nodes: list[ir.Node] = []
        self._inputs: dict[str, Value] = {}
        self._initializers: dict[str, Value] = {}
        self._outputs: list[Value] = []
        self._functions: dict[tuple[str, str], ir.Function] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, inputs, attributes)[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        outputs: int = 1,
        domain: str = "",
        overload: str = "",
    ) -> Sequence[Value]:
        node = ir.node(
            op_type,
            [self._as_value(item) for item in inputs],
            attributes,
            domain=domain,
            overload=overload,
            outputs=[ir.val(f"v{next(self._names)}") for _ in range(outputs)],
            name=f"{op_type}_{next(self._names)}",
        )
        self._nodes.append(node)
        return node.outputs

    def input(self, name: str, dtype: ir.DataType, shape: Sequence[int | str]) -> Value:
        """The named graph input, which is declared the first time that it is asked for."""
        return self._inputs.setdefault(name, ir.val(name, dtype, shape))

    def initializer(self, tensor: ir.TensorProtocol) -> Value:
        assert tensor.name
        value = ir.val(tensor.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        return self._initializers.setdefault(tensor.name, value)

    def output(
        self, value: Value, name: str, dtype: ir.DataType, shape: Sequence[int | str]
    ) -> None:
        value.name, value.type, value.shape = name, ir.TensorType(dtype), ir.Shape(shape)
        self._outputs.append(value)

    def columns(self, x: Value, start: int, end: int = 2**62) -> Value:
        """x[..., start:end]"""
        return self.Slice(x, [start], [end], [-1])

    def call(
        self,
        name: str,
        body: Callable[..., Sequence[Value]],
        inputs: Mapping[str, Value | None],
        attributes: Mapping[str, Any],
    ) -> Sequence[Value]:
        """Adds one of Octavo's operators, which ONNX Runtime runs by its kernel or its body.

        `body(g, *inputs, **attributes)` is traced once for each set of attributes and given inputs,
        and stored as an overload of the model-local function `name`.
        """
        given = [key for key, value in inputs.items() if value is not None]
        overload = ",".join([*given, *(f"{key}={value}" for key, value in attributes.items())])
        if (name, overload) not in self._functions:
            inner = Builder()
            inner._inputs = {key: ir.val(key) for key in inputs}
            formal = [value if key in given else None for key, value in inner._inputs.items()]
            inner._outputs = list(body(inner, *formal, **attributes))
            declared = [
                ir.Attr(attribute.name, attribute.type, None)
                for attribute in ir.convenience.convert_attributes(attributes)
            ]
            function = ir.Function(
                DOMAIN, name, overload, graph=inner._graph(name), attributes=declared
            )
            self._functions[name, overload] = function
        outputs = len(self._functions[name, overload].outputs)
        return self.node(name, list(inputs.values()), attributes, outputs, DOMAIN, overload)

    def concatenate_each(
        self, count: Value, width: int, rows: Callable[["Builder", Value], Value]
    ) -> Value:
        """Joins rows(g, [0]) to rows(g, [count - 1]), each an fp32 matrix of `width` columns."""
        g = Builder(self._names)
        tag = next(self._names)
        index = g.input(f"index{tag}", INT64, [])
        going = g.input(f"going{tag}", ir.DataType.BOOL, [])
        before = g.input(f"before{tag}", FLOAT, [f"before{tag}", width])
        g.output(g.Identity(going), f"still_going{tag}", ir.DataType.BOOL, [])
        after = g.Concat(before, rows(g, g.Unsqueeze(index, [0])), axis=0)
        g.output(after, f"after{tag}", FLOAT, [f"after{tag}", width])
        nothing = np.zeros((0, width), np.float32)
        return self.Loop(count, np.array(True), nothing, body=g._graph(f"loop{tag}"))

    def model(self, name: str) -> ir.Model:
        self._drop_unused_nodes()
        functions = list(self._functions.values())
        return ir.Model(
            self._graph(name), ir_version=_IR_VERSION, producer_name="octavo", functions=functions
        )

    def _drop_unused_nodes(self) -> None:
        """ONNX Runtime would run them."""
        kept = []
        for node in reversed(self._nodes):
            if any(value.uses() or value in self._outputs for value in node.outputs):
                kept.append(node)
            else:
                for index in range(len(node.inputs)):
                    node.replace_input_with(index, None)
        self._nodes = kept[::-1]

    def _graph(self, name: str) -> ir.Graph:
        domains = {node.domain: 1 for node in self._nodes}
        return ir.Graph(
            list(self._inputs.values()),
            self._outputs,
            nodes=self._nodes,
            initializers=list(self._initializers.values()),
            opset_imports=domains | {"": OPSET},
            name=name,
        )

    def _as_value(self, item: Any) -> Value | None:
        if item is None or isinstance(item, Value):
            return item
        if not isinstance(item, np.ndarray):
            item = np.array(item, np.float32 if isinstance(item, float) else np.int64)
        return self.Constant(value=ir.tensor(item))
