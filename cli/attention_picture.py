"""Attention maps as a PNG: for each kind, the mean of its layers and heads."""

import io
import logging
import warnings

import numpy as np
from matplotlib import font_manager
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from octavo.client import Attention

logger = logging.getLogger(__name__)

_INCHES_A_TOKEN, _MOST_INCHES = 0.22, 30


def render_picture(attention: Attention) -> bytes:
    source, target = (
        [token.text.replace("\n", "↵").strip() or "·" for token in tokens]
        for tokens in (attention.encoder_tokens, attention.decoder_tokens)
    )
    names = {
        "encoder": (source, source),
        "decoder": (target, target),
        "cross": ([*target[1:], "(end)"], source),  # a row is named by the token that it chose
    }
    kinds = list(dict.fromkeys(each.kind for each in attention.maps))
    cell = min(_INCHES_A_TOKEN, _MOST_INCHES / max(len(source), len(target)))
    widths = [1.2 + cell * len(names[kind][1]) for kind in kinds]
    height = 1.6 + cell * max(len(names[kind][0]) for kind in kinds)
    figure = Figure(figsize=(sum(widths), height), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False, width_ratios=widths)[0]
    fonts = _fonts_for("".join(source + target))
    style = {"parse_math": False, "fontfamily": fonts, "fontsize": 44 * cell}
    for kind, axes in zip(kinds, panels, strict=True):
        rows, columns = names[kind]
        mean = np.mean([each.weights for each in attention.maps if each.kind == kind], axis=0)
        axes.imshow(mean, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
        axes.set_title(kind)
        axes.set_yticks(range(len(rows)), rows, **style)
        axes.set_xticks(range(len(columns)), columns, rotation=90, **style)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # one for each character; ours says it once
        figure.savefig(picture, format="png", dpi=110, bbox_inches="tight")
    return picture.getvalue()


def _fonts_for(text: str) -> list[str]:
    """matplotlib's own font has no Chinese, and it looks for no other by itself."""
    families, lacking = [], set(map(ord, text))
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    for path in (font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())):
        if not lacking:
            break
        try:
            font = font_manager.get_font(path)
            if found := lacking & font.get_charmap().keys():
                font_manager.fontManager.addfont(path)  # its list may be older than the font
                families.append(font.family_name)
                lacking -= found
        except (OSError, RuntimeError):  # a kind of font that it cannot draw
            continue
    if lacking:
        some = "".join(map(chr, sorted(lacking)[:10]))
        logger.warning("No installed font has %a. Install one, such as Noto, or write .html.", some)
    return families
