import random

import pytest
from tokenizers import Tokenizer, decoders

from octavo.server.text.pieces import Pieces
from support.checkpoints import SMOL, T5_SMALL
from support.tokenizers import byte_level, check_against_decoder


@pytest.mark.parametrize("name", [T5_SMALL, SMOL])
def test_a_real_tokenizers_pieces_give_the_text_that_its_decoder_gives(bundle, name):
    tokenizer = Tokenizer.from_file(str(bundle(name, "auto") / "tokenizer.json"))
    size, rng = tokenizer.get_vocab_size() + 28, random.Random(0)
    pieces = Pieces(tokenizer, size)

    def tokens(most):
        """Special tokens, spaces and bytes have the lowest ids."""
        return [rng.randrange(rng.choice([5, 250, size])) for _ in range(rng.randint(0, most))]

    for _ in range(500):
        stops = rng.sample(["e", " t", "  ", "s.", "\n", "\ufffd", "</s>"], rng.randint(0, 2))
        batches = [tokens(8) for _ in range(4)]
        check_against_decoder(tokenizer, pieces, tokens(2), batches, stops, rng.random() < 0.5)
    assert sum(map(bool, pieces.values())) > 0.9 * len(pieces)


def test_a_decoder_that_joins_neighbours_has_no_whole_pieces():
    tokenizer = byte_level()
    tokenizer.decoder = decoders.WordPiece()
    assert not any(Pieces(tokenizer, 262)[token] for token in range(262))
