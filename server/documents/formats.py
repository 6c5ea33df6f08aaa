"""Each format's reader, by the name that a call gives it."""

from collections.abc import Callable, Iterator

from octavo.server.documents.blocks import Block, Document
from octavo.server.documents.catalogs import read_po
from octavo.server.documents.json_values import read_json
from octavo.server.documents.markdown import read_markdown
from octavo.server.documents.pages import read_html
from octavo.server.documents.plain import read_text
from octavo.server.documents.subtitles import read_srt, read_vtt

# Blocks come in the order of the file, and do not overlap.
READERS: dict[str, Callable[[Document], Iterator[Block]]] = {
    "text": read_text,
    "markdown": read_markdown,
    "html": read_html,
    "srt": read_srt,
    "vtt": read_vtt,
    "po": read_po,
    "json": read_json,
}
