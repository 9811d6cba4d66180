"""WGAN-GP (Gulrajani et al.), as D-TS Eq. 1 states it."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.method.lesson import Adam
from bench.method.world import World

NOISE_INPUTS = 100
PENALTY = 10


def gan_adam(world: World) -> Adam:
    """Adam at 1e-4, raised in step with the learning rate of a reduced budget."""
    paper_rate = 2e-4 if world.convolutional else 1e-4
    return Adam(learning_rate=1e-4 * world.learning_rate / paper_rate, betas=(0.5, 0.9), eps=1e-8)


def critic_loss(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """The penalty is on each sample's whole gradient norm. Its phase needs `compile=False`."""
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (torch.linalg.vector_norm(slope, dim=(1, 2, 3)) - 1).square().mean()
    return critic(fake).float().mean() - critic(real).float().mean() + PENALTY * penalty
