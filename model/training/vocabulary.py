"""Learns one SentencePiece vocabulary for both languages."""

import io
import re
from collections.abc import Iterable

import sentencepiece
from tokenizers import Tokenizer, processors

from octavo.model.errors import TrainingError
from octavo.model.tokenizers.sentence_pieces import as_tokenizer
from octavo.model.training.presets import END, PAD, START, UNKNOWN

_MOST_SENTENCES = 2_000_000  # a sample of this many bounds the trainer's memory


def learn_vocabulary(texts: Iterable[str], size: int) -> Tokenizer:
    """It has fewer than `size` pieces where the text has no more to give."""
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(0)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            input_sentence_size=_MOST_SENTENCES,
            byte_fallback=True,  # no character is ever unknown
            normalization_rule_name="identity",  # the default makes Chinese punctuation ASCII
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            # The usual <s> and </s> would be read out of a corpus's HTML.
            pad_piece="<|pad|>",
            unk_piece="<|unknown|>",
            bos_piece="<|start|>",
            eos_piece="<|end|>",
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise TrainingError(
                f"The text's characters alone need a --vocabulary of {needed[1]}, not {size}"
            ) from error
        raise TrainingError(f"No vocabulary can be learned from this text: {error}") from error
    tokenizer = as_tokenizer(model.getvalue())
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <|end|>", special_tokens=[("<|end|>", END)]
    )
    return tokenizer
