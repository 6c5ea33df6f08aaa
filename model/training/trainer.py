"""Takes the steps of a training run. A step depends on nothing but the state and its number."""

import math
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from octavo.model.errors import TrainingError
from octavo.model.training.batches import Batch, Examples, Indices
from octavo.model.training.presets import PAD, Recipe, Shape
from octavo.model.transformer import Transformer

_TOKENS_A_PASS = 4096  # a larger batch adds up the gradients of several passes
_LONGEST_AVERAGE = 1000  # steps


def learning_rate(recipe: Recipe, step: int) -> float:
    """It rises in a line, and then falls as the step's inverse square root. Steps count from 1."""
    return recipe.learning_rate * min(
        step / recipe.warmup_steps, math.sqrt(recipe.warmup_steps / step)
    )


def mixed_precision(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return None
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float16


def _require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise TrainingError(
            f"The loss is {loss}. Start again in a new folder, with a lower --learning-rate."
        )


class Trainer:
    def __init__(
        self, shape: Shape, recipe: Recipe, device: torch.device, narrow: torch.dtype | None
    ) -> None:
        """Products are computed in `narrow`, if given. Weights are always fp32."""
        torch.manual_seed(recipe.seed)
        self._model = Transformer(shape, recipe.dropout).to(device)
        # What is validated and kept. The paper averages its last checkpoints to the same end.
        self.average = deepcopy(self._model).eval().requires_grad_(False)
        self._recipe, self._device, self._narrow = recipe, device, narrow
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True
        )
        self._scaler = torch.GradScaler(device.type, enabled=narrow == torch.float16)

    def step(self, number: int, examples: Examples, indices: Indices) -> float:
        """Returns the batch's loss per target token, with label smoothing."""
        torch.manual_seed(hash((self._recipe.seed, number)))  # for dropout
        self._optimizer.param_groups[0]["lr"] = learning_rate(self._recipe, number)
        self._optimizer.zero_grad()
        tokens, total = examples.target_tokens(indices), 0.0
        for batch in examples.parts(indices, _TOKENS_A_PASS, self._device):
            loss = self._loss(self._model, batch) / tokens
            torch.autograd.backward(self._scaler.scale(loss))
            total += loss.item()
        _require_finite(total)
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        # The average is over about the last tenth of the steps, so early ones soon leave it.
        share = 1 / min(1 + number / 10, _LONGEST_AVERAGE)
        for mean, latest in zip(self.average.parameters(), self._model.parameters(), strict=True):
            mean.lerp_(latest.detach(), share)
        return total

    def validate(self, examples: Examples) -> float:
        """The average's loss, in the same terms as a step's."""
        total, tokens = 0.0, 0
        for indices in examples.batches(_TOKENS_A_PASS):
            for batch in examples.parts(indices, _TOKENS_A_PASS, self._device):
                total += self._loss(self.average, batch).item()
            tokens += examples.target_tokens(indices)
        _require_finite(total)
        return total / tokens

    def state(self) -> dict[str, Tensor]:
        state = {f"average/{name}": value for name, value in self.average.state_dict().items()}
        for name, weight in self._model.named_parameters():
            parts = {"latest": weight.detach(), **self._optimizer.state[weight]}
            state |= {f"{kind}/{name}": value for kind, value in parts.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        names = [name for name, _ in self._model.named_parameters()]
        self._model.load_state_dict({name: state[f"latest/{name}"] for name in names})
        self.average.load_state_dict({name: state[f"average/{name}"] for name in names})
        moments = {
            index: {kind: state[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
            for index, name in enumerate(names)
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def _loss(self, model: Transformer, batch: Batch) -> Tensor:
        with torch.autocast(self._device.type, self._narrow, enabled=self._narrow is not None):
            logits = model(batch.source, batch.given)
        return cross_entropy(
            logits.flatten(0, 1).float(),
            batch.wanted.flatten(),
            ignore_index=PAD,
            reduction="sum",
            label_smoothing=self._recipe.label_smoothing,
        )
