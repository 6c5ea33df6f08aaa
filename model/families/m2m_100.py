"""M2M-100 and NLLB-200: mBART with fairseq's sinusoids, and no norm on the embedding."""

from dataclasses import replace

from octavo.model.checkpoint import Checkpoint
from octavo.model.families.bart import read_stacks
from octavo.model.families.config import Config
from octavo.model.families.heads import output_head
from octavo.model.spec import Sinusoidal, Transformer


def describe(config: Config, checkpoint: Checkpoint) -> Transformer:
    config = config.with_defaults(
        activation_function="relu", scale_embedding=True, max_position_embeddings=1024
    )
    # fairseq counts positions from after its padding token's id.
    first = config.size("pad_token_id", 1, least=0) + 1
    positions = Sinusoidal(first_position=first, includes_slowest=True)
    encoder, decoder = (
        replace(stack, positions=positions, embedding_norm=None)
        for stack in read_stacks(config, checkpoint, norm_first=True)
    )
    head = output_head(decoder.embedding, config, checkpoint, tied=True)
    return Transformer(head, encoder, decoder)
