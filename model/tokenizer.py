"""Reads a checkpoint's tokenizer and chat template."""

from tokenizers import Tokenizer

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError


def read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    path = checkpoint.folder / "tokenizer.json"
    if not path.is_file():
        raise CheckpointError(f"{checkpoint.folder} has no tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise CheckpointError(f"{path} cannot be read: {error}") from error
    # Whatever the last training run left switched on.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_special_tokens(checkpoint: Checkpoint) -> dict[str, str]:
    settings = checkpoint.json("special_tokens_map.json") | checkpoint.json("tokenizer_config.json")
    return {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }


def read_chat_template(checkpoint: Checkpoint) -> str | None:
    path = checkpoint.folder / "chat_template.jinja"
    if path.is_file():
        return path.read_text(encoding="utf-8")
    template = checkpoint.json("tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template
