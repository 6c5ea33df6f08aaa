"""Typed access to config.json, with errors that name the setting."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from octavo.model.errors import CheckpointError
from octavo.model.spec import Activation

T = TypeVar("T")

ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}


class Config:
    """A setting that is null counts as absent, and one without a default is required."""

    def __init__(self, values: Mapping[str, Any], file: str = "config.json") -> None:
        self._file = file
        self._values = {name: value for name, value in values.items() if value is not None}
        self._nulls = values.keys() - self._values.keys()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def is_off(self, name: str) -> bool:
        """Whether it is null, for a setting whose default is to be on."""
        return name in self._nulls

    def with_defaults(self, **defaults: object) -> "Config":
        return Config(defaults | dict.fromkeys(self._nulls) | self._values, self._file)

    @property
    def family(self) -> str:
        return str(self._values["model_type"])

    @property
    def architecture(self) -> str:
        """The class that saved it, such as BertForMaskedLM, or nothing."""
        return str((self._get("architectures", [], list, "a list") or [""])[0])

    def size(self, name: str, default: int | None = None, least: int = 1) -> int:
        value = self._get(name, default, int, "a whole number")
        if value < least:
            raise CheckpointError(f"{self._file}: {name} must be at least {least}, not {value}")
        return int(value)

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._get(name, default, (int, float), "a number"))

    def positive(self, name: str, default: float | None = None) -> float:
        if not (value := self.number(name, default)) > 0:
            raise CheckpointError(f"{self._file}: {name} must be above 0, not {value}")
        return value

    def text(self, name: str, default: str | None = None) -> str:
        return str(self._get(name, default, str, "text"))

    def tokens(self, name: str) -> list[int]:
        ids: list[int] = self._get(name, [], list, "a list of token ids")
        if not all(isinstance(token, int) and token >= 0 for token in ids):
            raise CheckpointError(f"{self._file}: {name} must be a list of token ids, not {ids!r}")
        return ids

    def numbers(self, name: str, count: int) -> list[float]:
        values: list[float] = self._get(name, None, list, "a list of numbers")
        if len(values) != count or not all(isinstance(x, int | float) and x > 0 for x in values):
            raise CheckpointError(f"{self._file}: {name} must list {count} numbers above 0")
        return values

    def slides(self, layer: int, default: bool) -> bool:
        """Whether that layer's attention has a window, by `layer_types` if there are such."""
        if not (kinds := self._get("layer_types", [], list, "a list")):
            return default
        kind = Config({"layer_types": kinds[layer] if layer < len(kinds) else "missing"})
        return kind.choice("layer_types", {"full_attention": False, "sliding_attention": True})

    def flag(self, name: str, default: bool) -> bool:
        return bool(self._get(name, default, bool, "true or false"))

    def section(self, name: str) -> "Config":
        return Config(self._get(name, {}, dict, "an object"), self._file)

    def choice(self, name: str, choices: Mapping[str, T], default: str | None = None) -> T:
        value = self._get(name, default, str, "text")
        if value not in choices:
            known = ", ".join(sorted(choices))
            raise CheckpointError(
                f"{self._file}: {name} {value!r} is not supported. Known: {known}"
            )
        return choices[value]

    def expect(self, name: str, supported: object) -> None:
        """Refuses any value but the one that the spec can express."""
        if (value := self._values.get(name, supported)) != supported:
            raise CheckpointError(
                f"{self._file}: {name} is {value!r}; only {supported!r} is supported"
            )

    def expect_off(self, *harmless: str) -> None:
        """Refuses every other setting that is on, since one that is unknown may change answers."""
        for name, value in self._values.items():
            if value and name not in harmless:
                raise CheckpointError(f"{self._file}: {name} is set, and is not supported")

    def allow_only(self, names: Collection[str]) -> None:
        if unknown := [name for name in self._values if name not in names]:
            raise CheckpointError(
                f"{self._file}: {unknown[0]!r} is not a setting. These are: {', '.join(names)}"
            )

    def _get(self, name: str, default: object, types: type | tuple[type, ...], kind: str) -> Any:
        value = self._values.get(name, default)
        if value is None:
            raise CheckpointError(f"{self._file} lacks {name}")
        if not isinstance(value, types):
            raise CheckpointError(f"{self._file}: {name} must be {kind}, not {value!r}")
        return value
