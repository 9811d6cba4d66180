"""WGAN-GP (Gulrajani et al.), as D-TS Eq. 1 states it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.method.lesson import Adam, Batch, Loss, Phase
from bench.spec.world import World

NOISE_INPUTS = 100
PENALTY = 10
RATE = 1e-4
FASTEST_CRITIC = 2.5e-3


def rate_factor(world: World) -> float:
    """The learning rate over the papers'."""
    return world.learning_rate / (2e-4 if world.convolutional else 1e-4)


def gan_adam(world: World, critic: bool = False) -> Adam:
    """Adam at 1e-4, raised in step with the learning rate of a reduced budget.

    There the critic's rate is raised twice over: at equal rates a GAN spends its first few hundred steps on noise.
    """
    rate = RATE * rate_factor(world)
    if critic:
        rate = max(rate, min(rate * rate_factor(world), FASTEST_CRITIC))
    return Adam(learning_rate=rate, betas=(0.5, 0.9), eps=1e-8)


def critic_loss(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """The penalty is on each sample's whole gradient norm."""
    penalty = (slopes(critic, real, fake) - 1).square().mean()
    return critic(fake).float().mean() - critic(real).float().mean() + PENALTY * penalty


def slopes(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """The norm of the critic's gradient, at a random point between each real image and a fake one."""
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return torch.linalg.vector_norm(slope, dim=(1, 2, 3))


def critic_phase(critic: nn.Module, loss: Callable[[Batch], Loss], world: World) -> Phase:
    """Never compiled: torch.compile cannot differentiate the gradient penalty."""
    return Phase("critic", critic.parameters(), loss, gan_adam(world, critic=True), compile=False)
