"""Tiny tokenizers of each kind, which can write any text."""

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from octavo.server.text.stream import TextStream

SPECIAL = ["<pad>", "</s>", "<s>", "<unk>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}\n"
    "  {% if message.role not in ['system', 'user', 'assistant'] %}\n"
    "{{ raise_exception('unknown role') }}{% endif %}\n"
    "[{{ message.role }}] {% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def byte_level():
    """As GPT-2's: 262 tokens, one of which is a space and the first byte of an emoji."""
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "Ġð"]
    tokenizer = Tokenizer(models.BPE(_numbered(tokens), [("Ġ", "t"), ("Ġ", "ð")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def byte_fallback():
    """As Llama 2's: 290 tokens. It marks spaces, and drops the first one when it decodes."""
    tokens = [
        *SPECIAL,
        *(f"<0x{byte:02X}>" for byte in range(256)),
        *"▁abcdefghijklmnopqrstuvwxyz,.",
        "▁f",
    ]
    tokenizer = Tokenizer(models.BPE(_numbered(tokens), [("▁", "f")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def save(tokenizer, folder, single, pair=None, **settings):
    tokenizer.post_processor = processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=[("</s>", 1), ("<s>", 2)]
    )
    named = dict(zip(("pad_token", "eos_token", "bos_token", "unk_token"), SPECIAL, strict=True))
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named, **settings)
    fast.save_pretrained(folder)


def check_against_decoder(tokenizer, pieces, prompt, batches, stops, skip):
    """In batches, and with stops looked for only where the signatures say."""
    fast = TextStream(tokenizer, prompt, skip, stops, pieces)
    slow = fast.fork()  # which is only pushed to, and so always asks the decoder
    matcher, unseen = TextStream(tokenizer, *fast.recipe, pieces), []
    oracle = slow.fork()
    for batch in batches:
        assert fast.extend(batch) == "".join(map(slow.push, batch))
    assert fast.finish() == slow.finish()
    for token in [token for batch in batches for token in batch] if stops else ():
        unseen.append(token)
        has_stopped = False
        if int(matcher.signatures[token]) & matcher.mask:
            has_stopped, unseen = matcher.stops_in(unseen), []
        oracle.push(token)
        assert has_stopped == oracle.stops_in([])
        if has_stopped:
            break


def whisper(timestamps):
    """258 tokens of text, then Whisper's own in their order, and so many timestamps."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "Ġa"]
    tokenizer = Tokenizer(models.BPE(_numbered(tokens), [("Ġ", "t"), ("Ġ", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = "endoftext startoftranscript en de jw translate transcribe startoflm startofprev"
    tokenizer.add_special_tokens([f"<|{n}|>" for n in f"{names} nospeech notimestamps".split()])
    tokenizer.add_tokens([f"<|{number / 50:.2f}|>" for number in range(timestamps)])
    return tokenizer
