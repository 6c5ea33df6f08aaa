"""What it means for today's result to keep a recorded one. It may have more fields, never fewer."""

import json
import re

# Sums come in another order on another CPU. In int8 that can round an activation the other way.
TOLERANCE, INT8_TOLERANCE = 2e-4, 5e-3
_ONLY_THE_TYPE = {"created": int, "cached_tokens": int, "message": str}
_MAY_GROW = {"tasks", "fields", "headers", "labelled_by"}
# Results that releases got wrong, by their paths. The tests of each feature hold the right ones.
_CORRECTED = re.compile(
    # Text that a grammar forces was spelled in unusual tokens, which also swayed a later choice.
    r"\.(choices|schema)(\.sequences\[0\])?\.token_ids\[\d+\]"
    r"|\.chat with choices\.body\.(usage\.(completion|total)_tokens|choices\[0\]\.message\.content)"
    # Offsets ran past the text.
    r"|\.completion\.body\.choices\[\d\]\.logprobs\.text_offset\[\d+\]"
)


def plain(value):
    return json.loads(json.dumps(value, default=str))


def fields(value, path=""):
    """The path and type of every leaf, for a result whose values depend on timing."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for item in value for leaf in fields(item, f"{path}[]")}
    return set() if value is None else {f"{path}: {type(value).__name__}"}


def differences(recorded, today, tolerance=TOLERANCE, path=""):
    if isinstance(recorded, dict) and isinstance(today, dict):
        for key, item in recorded.items():
            if key not in today:
                yield f"{path}.{key} is gone"
            elif key in _MAY_GROW:
                yield from (f"{path}.{key} lacks {x}" for x in item if x not in today[key])
            elif not type(item) is type(today[key]) is _ONLY_THE_TYPE.get(key):
                yield from differences(item, today[key], tolerance, f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(today, list) and len(recorded) == len(today):
        for index, pair in enumerate(zip(recorded, today, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(recorded, float) and isinstance(today, float):
        if not abs(recorded - today) <= tolerance:
            yield f"{path} was {recorded}, and is {today}"
    elif type(recorded) is not type(today) or not (recorded == today or _CORRECTED.fullmatch(path)):
        yield f"{path} was {recorded!r:.200}, and is {today!r:.200}"


def assert_kept(recorded, today, tolerance=TOLERANCE):
    assert recorded, "nothing was recorded"
    found = list(differences(recorded, today, tolerance))
    assert not found, "\n".join(found[:20])


def assert_answers_kept(calls, answers):
    assert calls, "nothing was recorded"
    for name, call in calls.items():
        tolerance = INT8_TOLERANCE if "int8" in name else TOLERANCE
        assert_kept({name: call["answer"]}, answers, tolerance)
