"""Finds the directions that a checkpoint translates in."""

import re
from collections.abc import Iterator, Sequence

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.language_codes import directions_between, language_of, matching_directions
from octavo.model.manifest import Direction, LanguageTags
from octavo.model.tokenizers import TokenizerFiles

_DIRECTION = re.compile(r"([\w-]{1,32}):([\w-]{1,32})(?:=(.*))?", re.DOTALL)
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")
_MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:_\w+)?)>")


def parse_direction(text: object) -> Direction:
    """From SOURCE:TARGET, or SOURCE:TARGET=PREFIX."""
    if not isinstance(text, str) or not (match := _DIRECTION.fullmatch(text)):
        raise CheckpointError(f"languages: {text!r} must be SOURCE:TARGET, such as en:de")
    return Direction(source=match[1], target=match[2], prefix=match[3] or "")


def find_directions(
    checkpoint: Checkpoint, text: TokenizerFiles, given: Sequence[Direction]
) -> tuple[Direction, ...]:
    """Those that are given replace the checkpoint's, and keep its way of asking for a target."""
    own, tags = tuple(_own_directions(checkpoint, text)), text.any_pair

    def completed(direction: Direction) -> Direction:
        if direction.prefix or not any(each.prefix or each.first_token for each in own):
            return direction
        pair = direction.source, direction.target
        found = directions_between(tags, *pair) if tags else matching_directions(own, *pair)
        if len(found) != 1:
            raise CheckpointError(
                f"--languages: the model has no one way to ask for {direction.target} from "
                f"{direction.source}. Give one, as SOURCE:TARGET=PREFIX, or use its own codes: "
                + ", ".join(f"{each.source or 'any'}:{each.target}" for each in own[:100])
            )
        named = {"source": direction.source, "target": direction.target, "is_default": False}
        return found[0].model_copy(update=named)

    pairs = [(each.source.casefold(), each.target.casefold()) for each in given]
    if len(set(pairs)) < len(pairs):
        raise CheckpointError("--languages names a direction twice")
    return tuple(map(completed, given)) or own


def _own_directions(checkpoint: Checkpoint, text: TokenizerFiles) -> Iterator[Direction]:
    config, settings = checkpoint.config, text.settings
    if listed := config.get("languages"):
        yield from map(parse_direction, listed if isinstance(listed, list) else [listed])
    elif text.language_tags:
        yield from _tagged_directions(text)
    elif text.any_pair:
        yield from directions_between(text.any_pair, "", "")
    elif settings.get("source_lang") and settings.get("target_lang"):
        yield Direction(source=str(settings["source_lang"]), target=str(settings["target_lang"]))
    elif isinstance(tasks := config.get("task_specific_params"), dict) and tasks:
        for name, task in tasks.items():
            if (match := _T5_TASK.fullmatch(name)) and isinstance(task, dict):
                prefix = str(task.get("prefix") or "")
                yield Direction(source=match[1], target=match[2], prefix=prefix)
    elif config.get("model_type") == "t5":
        for tag in sorted(filter(_MADLAD_TAG.fullmatch, text.tokenizer.get_vocab())):
            yield Direction(source="", target=tag[2:-1], prefix=f"{tag} ")


def _tagged_directions(text: TokenizerFiles) -> Iterator[Direction]:
    """Marian's `source_lang` and `target_lang` may name a group, such as ROMANCE or mul."""
    source, target = (str(text.settings.get(f"{side}_lang", "")) for side in ("source", "target"))
    source = source if language_of(source) else ""
    directions = [
        Direction(source=source, target=t[2:-2], prefix=f"{t} ") for t in text.language_tags
    ]
    usual = matching_directions(directions, "", target) if language_of(target) else []
    return (each.model_copy(update={"is_default": [each] == usual}) for each in directions)


def with_usual_target(text: TokenizerFiles, first_token: int | None) -> LanguageTags | None:
    """A model that was fine-tuned for one target forces that one's tag."""
    if not (tags := text.any_pair):
        return None
    target = next((code for code, token in tags.tokens.items() if token == first_token), "")
    return tags.model_copy(update={"target": target})
