"""The tokenizers that mark each text with its language: mBART's, M2M-100's and NLLB's."""

import re

from tokenizers import Tokenizer, processors

from octavo.model.errors import CheckpointError
from octavo.model.manifest import LanguageTags
from octavo.model.tokenizers.settings import Settings

# In the order of their ids, which the old files do not hold. mBART had the first 25.
MBART_TAGS = """
    ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
    my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID
    ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA
    ur_PK xh_ZA gl_ES sl_SI
"""
M2M_LANGUAGES = {
    "m2m100": """
        af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu
        ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr
        ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk
        ur uz vi wo xh yi yo zh zu
    """,
    "wmt21": "en ha is ja cs ru zh de",
}
# By class: how a tag spells its language, and the source where the settings name none.
_SCHEMES = {
    "MBartTokenizer": (r"([a-z]{2}_[A-Z]{2})", "en_XX"),
    "MBart50Tokenizer": (r"([a-z]{2}_[A-Z]{2})", "en_XX"),
    "M2M100Tokenizer": (r"__([a-z]{2,3})__", "en"),
    "NllbTokenizer": (r"([a-z]{3}_[A-Z][a-z]{3})", "eng_Latn"),
}


def read_language_tags(tokenizer: Tokenizer, settings: Settings) -> LanguageTags | None:
    """It also has the tokenizer mark its sources. The template in a published file is stale."""
    if (kind := settings["tokenizer_class"]) not in _SCHEMES:
        return None
    pattern, usual = _SCHEMES[kind]
    added = sorted(tokenizer.get_added_tokens_decoder().items())
    tokens = {
        m[1]: number for number, token in added if (m := re.fullmatch(pattern, token.content))
    }
    if not tokens:
        return None
    if (source := str(settings.get("src_lang") or usual)) not in tokens:
        raise CheckpointError(f"tokenizer_config.json: src_lang {source!r} is not among its tags")
    ends_source = kind == "MBartTokenizer" or bool(settings.get("legacy_behaviour"))
    tag = str(tokenizer.id_to_token(tokens[source]))
    template = f"{{}} </s> {tag}" if ends_source else f"{tag} {{}} </s>"
    tokenizer.post_processor = processors.TemplateProcessing(
        single=template.format("$A"),
        pair=template.format("$A $B"),
        special_tokens=[(each, tokenizer.token_to_id(each)) for each in (tag, "</s>")],
    )
    if kind == "MBartTokenizer":  # its target is its start token, which a call cannot choose
        return None
    return LanguageTags(tokens=tokens, source=source, ends_source=ends_source)
