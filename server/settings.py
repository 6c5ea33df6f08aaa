"""The settings of `octavo serve`. Each is a flag, an OCTAVO_* variable and a key of --config."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ByteSize, ConfigDict, Field, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from octavo.engine.backends.cpu.library import Kernels

DEFAULT_MODEL = "google-t5/t5-small"
Port = Annotated[int, Field(ge=0, le=65535)]
LogFormat = Literal["text", "json"]
_DAY = 86_400
_ORIGIN = re.compile(
    r"([a-z][a-z\d+.-]*)://([\w-]+(?:\.[\w-]+)*|\[[\da-f:]+\])(?::([1-9]\d{0,4}))?/?", re.ASCII
)
_IMPLIED_PORTS = {"http": "80", "https": "443"}
OLD_NAMES = {"speculative_decoding": "guess"}  # which still work, as flags and as variables


def variables_of(name: str) -> list[str]:
    return [f"OCTAVO_{each.upper()}" for each in (name, OLD_NAMES.get(name)) if each]


def setting_of(fault: ErrorDetails) -> str:
    """The one that pydantic refused, which it may call by a variable's name."""
    name = str(fault["loc"][0]).lower().removeprefix("octavo_")
    return next((new for new, old in OLD_NAMES.items() if old == name), name)


def _as_browsers_send(origin: str) -> str:
    if origin == "*":
        return origin
    match = _ORIGIN.fullmatch(origin.lower())
    if not match or int(match[3] or 0) > 65535:
        raise ValueError(
            f"{origin!r} is not an origin. Give a scheme, a host in ASCII and perhaps a port, "
            "with no path or wildcard, as in https://app.example:8443"
        )
    scheme, host, port = match.groups()
    return f"{scheme}://{host}" + (
        f":{port}" if port not in (None, _IMPLIED_PORTS.get(scheme)) else ""
    )


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OCTAVO_", env_ignore_empty=True, frozen=True, populate_by_name=True
    )

    models: Annotated[list[str], NoDecode] = Field(
        [DEFAULT_MODEL],
        description="Hugging Face ids, checkpoint folders or bundles, each with an optional name",
    )
    config: Path | None = Field(
        None, description="a YAML file of settings and models, which may change while they serve"
    )
    host: str = Field("127.0.0.1", description="the address to listen on")
    grpc_port: Port = Field(50051, description="the gRPC port; 0 picks a free one")
    http_port: Port = Field(8000, description="the port of /metrics, /health and /ready")
    http_api: bool = Field(
        False, description="also serve OpenAI's API, JSON routes and a playground on the HTTP port"
    )
    cors_origins: Annotated[list[str] | None, NoDecode] = Field(
        None,
        description="the origins whose pages may call that API from a browser, with commas between "
        "them, such as https://app.example; * is any (default: none)",
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda|cuda:\d+(,cuda:\d+)*)$",
        description="auto, cpu, cuda or cuda:N; cuda:0,cuda:1 puts a replica on each",
    )
    replicas: int | None = Field(
        None,
        ge=1,
        le=256,
        description="engines of each model, in processes of their own "
        "(default: one for each GPU or each 8 cores; under 16 cores, one in the server's process)",
    )
    precision: Literal["auto", "fp32", "fp16", "bf16", "int8", "int4"] = Field(
        "auto", description="for models that are exported at start; a bundle has its own"
    )
    threads: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="compute threads of a replica (default: its cores, less those that others use)",
    )
    kernels: Kernels = Field(
        "auto", description="the CPU kernels' instruction set; off runs stock ONNX operators"
    )
    kv_cache_size: ByteSize | None = Field(
        None,
        gt=0,
        description="memory for keys and values, which the models and CPU replicas share "
        "(default: what the memory limit leaves, up to 2GiB a replica, or most of a GPU's)",
    )
    prefix_cache: bool = Field(True, description="reuse the keys and values of earlier prompts")
    speculative_decoding: bool = Field(
        True,
        validation_alias=AliasChoices(*variables_of("speculative_decoding")),
        description="on an idle CPU, check n-gram drafts in spare rows; answers stay the same",
    )
    truncate: bool = Field(
        False, description="cut input that is too long, with a warning, unless its call says not to"
    )
    max_queue: int = Field(
        1024, ge=1, description="the most requests that may be waiting or running, per model"
    )
    max_queue_bytes: ByteSize = Field(
        "128MiB",
        validate_default=True,
        gt=0,
        description="the most that those requests' messages may come to",
    )
    max_wait: float | None = Field(
        None,
        gt=0,
        le=_DAY,
        description="refuse a call that has no deadline if it would wait more seconds to start",
    )
    client_timeout: float = Field(
        60, gt=0, le=_DAY, description="the seconds that a client has to send or take one message"
    )
    stall_seconds: float = Field(
        120,
        ge=1,
        le=_DAY,
        description="after a step this long, /health fails or its replica is started again",
    )
    drain_seconds: float = Field(30, ge=0, description="how long calls may go on after SIGTERM")
    max_connection_age: float | None = Field(
        None,
        ge=1,
        le=_DAY,
        description="the seconds after which a client reconnects, and so finds new servers",
    )
    api_keys_file: Path | None = Field(
        None, description="a name and a key on each line; every call but health then needs a key"
    )
    tls_cert: Path | None = Field(
        None, description="a PEM certificate chain, for gRPC and --http-api"
    )
    tls_key: Path | None = Field(None, description="the PEM key of that certificate")
    tls_client_ca: Path | None = Field(
        None, description="clients then need a certificate from one of the authorities in this file"
    )
    log_format: LogFormat = Field("text", description="json writes one object a line")
    log_level: Literal["info", "warning", "error"] = Field(
        "info", description="info has a line for every call"
    )
    log_prompts: bool = Field(False, description="put the start of each prompt in its call's line")
    otlp_endpoint: str | None = Field(
        None, description="send a span for every call to this OTLP/gRPC collector's URL"
    )

    @field_validator("device")
    @classmethod
    def _check_distinct(cls, value: str) -> str:
        numbers = [int(number) for number in re.findall(r"\d+", value)]
        if len(set(numbers)) < len(numbers):
            raise ValueError("name each GPU once")
        return value

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _read_origins(cls, value: str | list[str] | None) -> list[str] | None:
        listed = value.replace(",", " ").split() if isinstance(value, str) else value
        return listed and [*map(_as_browsers_send, listed)]

    @field_validator("models", mode="before")
    @classmethod
    def _split_words(cls, value: object) -> object:
        return shlex.split(value) if isinstance(value, str) else value


class Generation(BaseModel):
    """Defaults that take the place of a bundle's own."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_tokens: int | None = None
    min_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    num_beams: int | None = None
    length_penalty: float | None = None
    early_stopping: bool | None = None


# A model has the server's value of these, unless it has its own.
INHERITED = (
    *("precision", "device", "replicas", "prefix_cache", "speculative_decoding", "truncate"),
    *("max_queue", "max_queue_bytes", "max_wait"),
)


@dataclass(frozen=True)
class ModelSettings:
    model: str
    precision: str
    device: str
    replicas: int | None
    prefix_cache: bool
    speculative_decoding: bool
    truncate: bool
    max_queue: int
    max_queue_bytes: int
    max_wait: float | None
    revision: str | None = None
    kv_cache_size: int | None = None  # with none of its own, it shares the server's
    generation: Generation | None = None

    @classmethod
    def of(cls, model: str, settings: Settings, **own: Any) -> Self:
        return cls(model, **{name: getattr(settings, name) for name in INHERITED} | own)

    @property
    def devices(self) -> list[str]:
        return self.device.split(",")
