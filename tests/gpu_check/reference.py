"""transformers in fp32, and at a bundle's precision to show how far off that may be."""

from copy import deepcopy

import numpy as np
import torch

from support.oracle import Oracle

# The models that are checked at int4 have weights that four bits hold exactly.
TORCH_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "int4": torch.float16}


def tolerance_from(their_errors):
    """Octavo may be three times as far from fp32 as transformers is at the same precision."""
    return float(3 * np.nanmean(their_errors) + 0.01)


def verdict(our_errors, their_errors):
    error, tolerance = float(np.mean(our_errors)), tolerance_from(their_errors)
    return {"mean_error": error, "tolerance": tolerance, "passed": error <= tolerance < np.inf}


class Reference:
    def __init__(self, exact, precision):
        torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a plan for every length
        self.exact, self.precision = exact, precision
        self.half = deepcopy(exact).to(TORCH_TYPES[precision])
        # Loading keeps these in fp32. Rounded, they would spoil long contexts and hide our faults.
        for wide, narrow in zip(exact.modules(), self.half.modules(), strict=True):
            for name, values in wide.named_buffers(recurse=False):
                if name.endswith("inv_freq"):
                    setattr(narrow, name, values)
            if type(wide).__name__ == "M2M100SinusoidalPositionalEmbedding":
                for each in (wide, narrow):
                    each.create_position_ids_from_input_ids = _counting_padding_too
        self._known = {}  # execution modes mostly choose the same tokens

    @classmethod
    def load(cls, checkpoint, precision, device):
        return cls(Oracle(checkpoint).model.to(device), precision)

    def fills(self, ids, places):
        return Oracle(self.exact.name_or_path).fills(ids, places)

    def logprobs(self, source, prompt, tokens):
        """fp32's and the narrow model's, as [tokens, vocabulary], for what follows the prompt."""
        key = tuple(source), tuple(prompt), tuple(tokens)
        if key not in self._known:
            self._known[key] = [_logprobs(model, *key) for model in (self.exact, self.half)]
        return self._known[key]

    def errors(self, source, prompt, tokens, reported):
        """How far Octavo and transformers are from fp32, on each token that Octavo chose."""
        chosen = range(len(tokens)), tokens
        exact, half = (rows[chosen] for rows in self.logprobs(source, prompt, tokens))
        return np.abs(reported - exact), np.abs(half - exact)

    def judge(self, outputs):
        """`outputs` has an engine's output for each job."""
        errors = [
            self.errors(job.source, job.prompt, out.tokens, [each.chosen for each in out.logprobs])
            for job, out in outputs.items()
        ]
        return verdict(*np.concatenate(errors, axis=1))


def _counting_padding_too(ids, padding, past=0):
    """Random tokens include it, as no real text does."""
    return torch.ones_like(ids).cumsum(1) + past + padding


@torch.no_grad()
def _logprobs(model, source, prompt, tokens):
    fed = torch.tensor([prompt + tokens[:-1]], device=model.device)
    if source:
        output = model(torch.tensor([source], device=model.device), decoder_input_ids=fed)
    else:
        output = model(fed, logits_to_keep=len(tokens))
    return output.logits[0, -len(tokens) :].float().log_softmax(-1).cpu().numpy()
