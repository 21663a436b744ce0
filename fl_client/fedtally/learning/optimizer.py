"""The task's optimiser, on torch's functional steps.

Building a `torch.optim.Optimizer` imports torch's compiler, which takes longer than a small task trains.
"""

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedtally.learning.recipe import Training


class Optimizer:
    """Steps as `torch.optim.SGD` or `AdamW` does, with as much of their interface as Opacus uses."""

    def __init__(self, model: nn.Module, settings: Training) -> None:
        self._settings = settings
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._states = [self._state(parameter) for parameter in self._parameters]
        self.param_groups = [{"params": self._parameters}]

    def _state(self, parameter: nn.Parameter) -> tuple[torch.Tensor, ...]:
        """The parameter, its two moments and its count of steps. A moment that is not used takes no memory."""
        adaptive, unused = self._settings.optimizer == "adam", torch.empty(0)
        first = torch.zeros_like(parameter) if adaptive or self._settings.momentum else unused
        second = torch.zeros_like(parameter) if adaptive else unused
        return parameter, first, second, torch.zeros((), device=parameter.device)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        settings = self._settings
        moved = [(state[0].grad.to_dense(), *state) for state in self._states if state[0].grad is not None]
        gradients, parameters, first, second, counts = ([state[index] for state in moved] for index in range(5))
        if settings.optimizer == "sgd":
            sgd(
                parameters,
                gradients,
                list(first),
                foreach=any(each.is_cuda for each in parameters),
                lr=settings.rate,
                momentum=settings.momentum,
                weight_decay=settings.weight_decay,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
        else:
            adam(
                parameters,
                gradients,
                first,
                second,
                [],
                counts,
                lr=settings.rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=settings.weight_decay,
                decoupled_weight_decay=True,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
