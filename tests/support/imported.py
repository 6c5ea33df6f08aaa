"""A model around torch.nn.Transformer, as its owner might write it, and the folder to import."""

import io
import json
import math
import random
import warnings

import sentencepiece
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn

from support.checkpoints import randomize

WORDS = ["the", "a", "cat", "dog", "bird", "sees", "hears", "old", "young", "grey", "and", "today"]
TEXTS = ["the old cat sees a bird", "a dog hears the young grey cat today"]


class Seq2Seq(nn.Module):
    def __init__(self, source_size, target_size, positions, scales, **settings):
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # about a fast path that it cannot take
            self.transformer = nn.Transformer(48, 3, 2, 3, 70, **settings)
        self.source_tokens = nn.Embedding(source_size, 48)
        self.target_tokens = nn.Embedding(target_size, 48)
        self.generator = nn.Linear(48, target_size)
        self.scale = math.sqrt(48) if scales else 1
        angles = torch.arange(100)[:, None] * torch.exp(
            torch.arange(0, 48, 2) * -math.log(1e4) / 48
        )
        table = torch.zeros(100, 1, 48)
        table[:, 0, 0::2], table[:, 0, 1::2] = angles.sin(), angles.cos()
        self.register_buffer("table", table.flip(0) if positions == "table" else table)

    def forward(self, source, target):
        """[tokens] each"""
        source = self.source_tokens(source[:, None]) * self.scale + self.table[: len(source)]
        target = self.target_tokens(target[:, None]) * self.scale + self.table[: len(target)]
        mask = nn.Transformer.generate_square_subsequent_mask(len(target))
        return self.generator(self.transformer(source, target, tgt_mask=mask))[:, 0]


def train_pieces(path, **options):
    rng, model = random.Random(0), io.BytesIO()
    lines = (" ".join(rng.choices(WORDS, k=6)) for _ in range(300))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def save(folder, own_words=False, positions="sinusoidal", scales=True, **settings):
    """With `own_words`, the target has a vocabulary of whole words. Returns the model."""
    pieces = train_pieces(folder / "pieces.model", vocab_size=50, model_type="bpe")
    tokenizers, target_size = {"tokenizer": "pieces.model"}, len(pieces)
    if own_words:
        words = ["<unk>", "<bos>", "<eos>", *(word.upper() for word in WORDS)]
        tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save(str(folder / "words.json"))
        tokenizers = {"tokenizer": "words.json", "source_tokenizer": "pieces.model"}
        target_size = len(words)
    model = randomize(Seq2Seq(len(pieces), target_size, positions, scales, **settings)).eval()
    torch.save({"epoch": 3, "model": model.state_dict()}, folder / "best.pt")

    samples = []
    for text in TEXTS:
        source, target = [1, *pieces.encode(text), 2], [1, 5, 9, 4, 7]
        logits = model(torch.tensor(source), torch.tensor(target))[-1].tolist()
        samples.append({"text": text, "source": source, "target": target, "logits": logits})
    (folder / "samples.json").write_text(json.dumps(samples))
    settings.pop("bias", None)
    config = {
        "model_type": "torch.nn.Transformer",
        "weights": "best.pt",
        "samples": "samples.json",
        "transformer": "model.transformer",
        "source_embedding": "model.source_tokens",
        "target_embedding": "model.target_tokens",
        "head": "model.generator",
        "positions": "model.table" if positions == "table" else positions,
        "scale_embeddings": scales,
        "nhead": 3,
        "before_source": [1],
        "after_source": [2],
        "decoder_start_token_id": 1,
        "eos_token_id": 2,
        "languages": ["en:xx"],
    }
    (folder / "config.json").write_text(json.dumps(config | tokenizers | settings))
    return model


@torch.no_grad()
def greedy(forward, source, start, end, most, banned=()):
    """With no cache: `forward` gets the whole source and target for every token."""
    target = [start]
    while len(target) <= most and (len(target) == 1 or target[-1] != end):
        logits = forward(torch.tensor(source), torch.tensor(target))[-1]
        logits[list(banned)] = -math.inf
        target.append(int(logits.argmax()))
    return target[1:]
