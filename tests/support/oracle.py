"""transformers in fp32: the reference for every answer."""

from functools import lru_cache

import torch
import transformers


class Oracle:
    def __init__(self, folder):
        self.has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
        kind = (
            transformers.AutoModelForSeq2SeqLM
            if self.has_encoder
            else transformers.AutoModelForCausalLM
        )
        self.model = kind.from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    @torch.no_grad()
    def logprobs(self, source, tokens):
        if self.has_encoder:
            output = self.model(torch.tensor([source]), decoder_input_ids=torch.tensor([tokens]))
        else:
            output = self.model(torch.tensor([tokens]))
        return output.logits[0].log_softmax(-1).numpy()

    def search(self, ids, **options):
        """Each returned sequence's new tokens, and with beams, their scores."""
        inputs = torch.tensor([ids])
        output = self.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            return_dict_in_generate=True,
            output_scores=True,
            **options,
        )
        sequences = output.sequences[:, 1 if self.has_encoder else len(ids) :].tolist()
        if "beam_indices" not in output:
            return sequences, None
        lengths = (output.beam_indices >= 0).sum(axis=1).tolist()
        cut = [tokens[:length] for tokens, length in zip(sequences, lengths, strict=True)]
        return cut, output.sequences_scores.tolist()

    def generate(self, ids, **options):
        return self.search(ids, **options)[0][0]


oracle = lru_cache(maxsize=3)(Oracle)
