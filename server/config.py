"""The file of `octavo serve --config`. docs/fleet.md gives its format."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from octavo.model.errors import quoted
from octavo.server.errors import CallError, StartError
from octavo.server.limits import check_ranges
from octavo.server.settings import (
    INHERITED,
    OLD_NAMES,
    Generation,
    ModelSettings,
    Settings,
    setting_of,
)

M = TypeVar("M", bound=BaseModel)

MAX_FILE_BYTES = 2**20
MODEL_NAME = re.compile(r"[\w.:/@-]{1,128}")
_SERVER_KEYS = [*(Settings.model_fields.keys() - {"config"}), *OLD_NAMES.values()]
_OWN_SETTINGS = *INHERITED, "kv_cache_size"
_MODEL_KEYS = "model", "revision", "generation", *_OWN_SETTINGS
# One of these with no value, as a template may leave it, must not start an open server.
_NEVER_EMPTY = "models", "api_keys_file", "tls_cert", "tls_key", "tls_client_ca"
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_EXAMPLE = "models: {translate: {model: google-t5/t5-small}}"


class _FileSettings(Settings):
    """It reads no variable."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *_: Any,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource]:
        return (init_settings,)


class Config(NamedTuple):
    settings: Settings
    models: Mapping[str, ModelSettings] | None  # unless flags or variables give them
    given: Settings  # by flags and variables alone
    content: bytes = b""
    overridden: Collection[str] = ()  # the file's keys that those have another value for


def read_config(given: Settings) -> Config:
    if not given.config:
        return Config(given, None, given)
    return parse_config(read_file(given.config, "--config"), given)


def read_file(path: Path, flag: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartError(f"{flag} {path} cannot be read: {error.strerror}") from error


def parse_config(content: bytes, given: Settings) -> Config:
    assert given.config
    entries = _compose(content, given.config).entries(_SERVER_KEYS)
    listed = entries.pop("models", None)
    for new, old in OLD_NAMES.items():
        if old in entries and entries.setdefault(new, entry := entries.pop(old)) is not entry:
            raise entry.error(f"is the old name of {new}, which is given too")
    from_file = _read_settings(entries)
    paths = {
        name: given.config.parent / path.expanduser()
        for name in entries
        if isinstance(path := getattr(from_file, name), Path)
    }
    stronger = {name: getattr(given, name) for name in given.model_fields_set}
    from_file = from_file.model_copy(update=paths)
    settings = from_file.model_copy(update=stronger)
    if listed and "models" in stronger:
        raise listed.error(
            f"are given here, and also as {quoted(' '.join(given.models))} on the command line "
            "or in OCTAVO_MODELS. Keep them in one place."
        )
    overridden = [name for name in entries if getattr(settings, name) != getattr(from_file, name)]
    models = _read_models(listed, settings) if listed else None
    return Config(settings, models, given, content, overridden)


def needs_restart(running: Settings, wanted: Settings) -> list[str]:
    """The settings that differ, but for those that reach a model when it is loaded."""
    return [
        name for name, value in wanted if name not in INHERITED and value != getattr(running, name)
    ]


@dataclass(frozen=True)
class _Entry:
    """A value, and its place. Scalars stay text, as a flag's do: `no` is Norwegian, 1.10 a tag."""

    node: yaml.Node
    file: Path
    keys: tuple[str, ...] = ()
    line: int = 1

    @property
    def is_null(self) -> bool:
        return self.node.tag == _NULL

    def error(self, message: str) -> StartError:
        subject = ".".join(self.keys) or "the file"
        return StartError(f"{self.file}, line {self.line}: {subject} {message}")

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or self.is_null or not self.node.value:
            raise self.error("must be one value")
        return str(self.node.value)

    def value(self) -> str | list[str]:
        if isinstance(self.node, yaml.SequenceNode):
            return [
                _Entry(each, self.file, self.keys, self.line).text() for each in self.node.value
            ]
        return self.text()

    def entries(self, known: Collection[str] | None = None) -> dict[str, "_Entry"]:
        """Most known keys with no value are as good as left out."""
        own, merged = dict[str, _Entry](), dict[str, _Entry]()
        for name, entry, is_merged in self._pairs(set()):
            if known is not None and name not in known:
                raise entry.error(f"is unknown. {_hint(name, known)}")
            if not is_merged and name in own:
                raise entry.error(f"is given twice: first on line {own[name].line}")
            (merged if is_merged else own).setdefault(name, entry)
        return {
            name: each
            for name, each in (merged | own).items()
            if known is None or name in _NEVER_EMPTY or not each.is_null
        }

    def _pairs(self, seen: set[yaml.Node]) -> Iterator[tuple[str, "_Entry", bool]]:
        """With those that `<<: *anchor` brings in, from each anchor once."""
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("must have keys and values, as in `key: value`")
        seen.add(self.node)
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            if key.tag == _MERGE:
                for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if each not in seen:
                        inner = _Entry(each, self.file, self.keys, line)._pairs(seen)
                        yield from ((name, entry, True) for name, entry, _ in inner)
            elif isinstance(key, yaml.ScalarNode):
                shown = key.value if MODEL_NAME.fullmatch(key.value) else quoted(key.value)
                yield key.value, _Entry(value, self.file, (*self.keys, shown), line), False
            else:
                raise _Entry(key, self.file, self.keys, line).error("has a key that is no name")


def _compose(content: bytes, path: Path) -> _Entry:
    if len(content) > MAX_FILE_BYTES:
        raise StartError(f"{path} has {len(content)} bytes, and the limit is {MAX_FILE_BYTES}")
    try:
        node = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise StartError(f"{path}, line {line}: this is not YAML: {cause}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise StartError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from error
    if node is None:
        raise StartError(f"{path} is empty. The least that it can have is {_EXAMPLE}")
    return _Entry(node, path)


def _read_settings(entries: Mapping[str, _Entry]) -> Settings:
    size = entries.get("kv_cache_size")
    if size and re.fullmatch(r"\d{1,5}", size.text()):
        raise size.error(f"is {size.text()} bytes. Give it a unit, as in 256MiB.")
    return _validated(_FileSettings, entries)


def _read_models(listed: _Entry, settings: Settings) -> dict[str, ModelSettings]:
    if not (isinstance(listed.node, yaml.MappingNode) and listed.node.value):
        raise listed.error(
            f"must have at least one model, under its name and not in a list, as in {_EXAMPLE}"
        )
    models = {}
    for name, entry in listed.entries().items():
        if not MODEL_NAME.fullmatch(name):
            raise entry.error("must be a name of up to 128 letters, digits and .:/@_- signs")
        models[name] = _read_model(entry, settings)
    return models


def _read_model(entry: _Entry, settings: Settings) -> ModelSettings:
    is_short = isinstance(entry.node, yaml.ScalarNode) and not entry.is_null
    entries = {"model": entry} if is_short else {} if entry.is_null else entry.entries(_MODEL_KEYS)
    if "model" not in entries:
        raise entry.error("needs `model`: a Hugging Face id, a checkpoint's folder or a bundle")
    tuned = {name: entries[name] for name in _OWN_SETTINGS if name in entries}
    checked = _read_settings(tuned)
    own: dict[str, Any] = {name: getattr(checked, name) for name in tuned}
    if revision := entries.get("revision"):
        own["revision"] = revision.text()
    if generation := entries.get("generation"):
        own["generation"] = _read_generation(generation)
    return ModelSettings.of(_locate(entries["model"]), settings, **own)


def _locate(entry: _Entry) -> str:
    """By its first part alone, so a mistyped or deleted version is not looked for on the Hub."""
    model, folder = entry.text(), entry.file.parent.absolute()
    if model.startswith("~"):
        return model
    if model.startswith(".") or _is_folder(folder / model.partition("/")[0]):
        return str(folder / model)
    if _is_folder(Path(model)):
        raise entry.error(f"is in the working folder, and paths start at {folder}")
    return model


def _read_generation(entry: _Entry) -> Generation:
    entries = entry.entries(Generation.model_fields)
    generation = _validated(Generation, entries)
    try:
        check_ranges(generation)
    except CallError as error:
        raise entries[str(error.field)].error(error.detail) from error
    if generation.temperature and (generation.num_beams or 1) > 1:
        raise entries["num_beams"].error("cannot be combined with a temperature above 0")
    return generation


def _validated(kind: type[M], entries: Mapping[str, _Entry]) -> M:
    try:
        return kind(**{name: entry.value() for name, entry in entries.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"is {quoted(str(fault['input']))}: {fault['msg']}"
        raise entries[setting_of(fault)].error(message) from error


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # loading it will say why
        return False


def _hint(name: str, known: Collection[str]) -> str:
    plain = name.strip("-").lower().replace("-", "_")
    places = {
        "It belongs at the top of the file, for the whole server.": _SERVER_KEYS,
        "It belongs under a model's name, in `models`.": _MODEL_KEYS,
        "It belongs under a model's `generation`.": Generation.model_fields,
    }
    if plain not in known and plain != "model":
        for place, keys in places.items():
            if plain in keys:
                return place
    (nearest,) = difflib.get_close_matches(plain, sorted(known), n=1, cutoff=0)
    may_be_model = "models" in known and not difflib.get_close_matches(plain, [nearest], cutoff=0.8)
    return f"Did you mean {nearest}?" + " A model is indented under `models`." * may_be_model
