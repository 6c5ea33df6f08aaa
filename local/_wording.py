"""Puts the server's remedies in the terms of a caller who has no server."""

import re

_FLAG = re.compile(
    r"(?:the server's )?--(device|precision|replicas|kv-cache-size|max-queue-bytes)\b"
)
_PHRASES = {
    "This server's engine": "The engine",
    "Call another server": "Make a new LocalClient",
    "This server has": "This LocalClient has",
    "The server's log": "The logger 'octavo.local'",
    "The server's process": "The process",
    "The server is too busy": "The model is too busy",
    "Send fewer, or raise the server's --max-queue.": "Send fewer.",
    "Start the server again": "Try again",
}


def without_server(message: str) -> str:
    for phrase, ours in _PHRASES.items():
        message = message.replace(phrase, ours)
    return _FLAG.sub(lambda flag: flag[1].replace("-", "_"), message)
