"""Has conversations rendered by a checkpoint's chat template."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from octavo.server.limits import MAX_TEMPLATE_BYTES, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_SECONDS

_PROGRAM = Path(__file__).with_name("template_process.py")


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: Sequence[Mapping[str, str]]  # each with a role and a content


class TemplateError(Exception):
    """The template refuses the messages, is broken, or passes a limit."""


class ChatTemplate:
    """Threads may share it. Its process starts when it is first needed, and again if it ends."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        fixed = {"add_generation_prompt": True, "tools": None, "documents": None}
        self._setup = {
            "template": source,
            "variables": {**special_tokens, **fixed},
            "seconds": MAX_TEMPLATE_SECONDS,
            "bytes": MAX_TEMPLATE_BYTES,
            "added_characters": MAX_TEMPLATE_CHARACTERS,
        }
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def render(self, conversation: Conversation) -> str:
        with self._lock:
            lines: list[object] = [conversation.messages]
            if not self._process or self._process.poll() is not None:
                self._process = self._start()
                lines.insert(0, self._setup)
            process = self._process
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                print(*map(json.dumps, lines), sep="\n", file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                process.wait()
                raise TemplateError(f"it was stopped: it may take {MAX_TEMPLATE_SECONDS} s at most")
        answer: dict[str, str] = json.loads(line)
        if "error" in answer:
            raise TemplateError(answer["error"])
        return answer["text"]

    def _start(self) -> subprocess.Popen[str]:
        # In its own session, so that Ctrl-C does not end it while the server drains.
        return subprocess.Popen(
            [sys.executable, "-P", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="ascii",
            start_new_session=True,
        )
