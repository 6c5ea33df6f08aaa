"""transformers in fp32: the reference for every answer."""

from functools import cached_property, lru_cache

import numpy as np
import torch
import transformers


@torch.no_grad()
def encode(model, ids, types):
    """An encoder's rows: its logits, or the mean of its last layer."""
    typed = {"token_type_ids": torch.tensor([types], device=model.device)} if any(types) else {}
    output = model(torch.tensor([ids], device=model.device), **typed)
    if "start_logits" in output:
        rows = torch.stack([output.start_logits[0], output.end_logits[0]], dim=1)
    else:
        rows = output.logits if "logits" in output else output.last_hidden_state.mean(dim=1)
    return rows.reshape(-1, rows.shape[-1]).float().cpu().numpy()


class Oracle:
    def __init__(self, folder):
        config = transformers.AutoConfig.from_pretrained(folder)
        self.folder, self.has_encoder = folder, config.is_encoder_decoder
        name = config.architectures[0].replace("ForMaskedLM", "Model")
        # Its default attention leaves out Gemma 2's cap on scores.
        how = {"attn_implementation": "eager"} if config.model_type == "gemma2" else {}
        kind = getattr(transformers, name)
        self.model = kind.from_pretrained(folder, dtype=torch.float32, **how).eval()

    @cached_property
    def tokenizer(self):
        return transformers.AutoTokenizer.from_pretrained(self.folder)

    def encode(self, ids, types):
        return encode(self.model, ids, types)

    @cached_property
    def _masked_model(self):
        return transformers.AutoModelForMaskedLM.from_pretrained(self.folder).eval()

    @torch.no_grad()
    def fills(self, ids, places):
        return self._masked_model(torch.tensor([ids])).logits[0, places].log_softmax(-1).numpy()

    @torch.no_grad()
    def logprobs(self, source, tokens):
        if self.has_encoder:
            output = self.model(torch.tensor([source]), decoder_input_ids=torch.tensor([tokens]))
        else:
            output = self.model(torch.tensor([tokens]))
        return output.logits[0].log_softmax(-1).numpy()

    def divergence(self, model, source, tokens):
        """For each position, the KL divergence of `model`'s next token from transformers'."""
        expected = self.logprobs(source, tokens)
        return (np.exp(expected) * (expected - model.logprobs(source, tokens))).sum(axis=1)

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
        start = len(options.get("decoder_input_ids", [[0]])[0]) if self.has_encoder else len(ids)
        sequences = output.sequences[:, start:].tolist()
        if "beam_indices" not in output:
            return sequences, None
        lengths = (output.beam_indices >= 0).sum(axis=1).tolist()
        cut = [tokens[:length] for tokens, length in zip(sequences, lengths, strict=True)]
        return cut, output.sequences_scores.tolist()

    def generate(self, ids, **options):
        return self.search(ids, **options)[0][0]


oracle = lru_cache(maxsize=3)(Oracle)
