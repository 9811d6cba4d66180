"""WGAN-GP (Gulrajani et al.), as D-TS Eq. 1 states it, and the recipes that train it."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method.base import Settings
from bench.method.lesson import Adam, Batch, Loss, Phase
from bench.networks.pixels import pixels_of
from bench.spec.world import World

NOISE_INPUTS = 100
PENALTY = 10
RATE = 1e-4
FASTEST_CRITIC = 2.5e-3
AVERAGING, FLAT_PENALTY, CRITIC_LEAD = 0.996, 0.8, 4
SCRIPTS_CRITIC_STEPS = 5


def rate_factor(world: World) -> float:
    """The learning rate over the papers'."""
    return world.learning_rate / (2e-4 if world.convolutional else 1e-4)


SHORT_RECIPE = "At reduced budgets its GAN has the logistic loss and averaged weights, in place of WGAN-GP."
"""For a method's `departures`."""


class GanSettings(Settings):
    recipe: Literal["paper", "short", "scripts"] | None = None
    """None is `short` with narrowed networks or a learning rate from 1e-3, as at reduced budgets, and else `paper`."""

    def recipe_in(self, world: World) -> str:
        return self.recipe or ("short" if world.width < 1 or world.learning_rate >= 1e-3 else "paper")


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
    penalty = (_slopes(critic, real, fake) - 1).square().mean()
    return critic(fake).float().mean() - critic(real).float().mean() + PENALTY * penalty


def _slopes(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """The norm of the critic's gradient, at a random point between each real image and a fake one."""
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return torch.linalg.vector_norm(slope, dim=(1, 2, 3))


def critic_phase(critic: nn.Module, loss: Callable[[Batch], Loss], world: World) -> Phase:
    """Never compiled: torch.compile cannot differentiate the gradient penalty."""
    return Phase("critic", critic.parameters(), loss, gan_adam(world, critic=True), compile=False)


class GanRecipe(nn.Module):
    """Trains one generator a task. It holds weights only from `begin` to `end`, so a finished model has none of it."""

    def __init__(self, settings: GanSettings, world: World) -> None:
        super().__init__()
        self.name, self.world = settings.recipe_in(world), world
        self.average: nn.Module | None = None

    def noise(self, count: int, device: torch.device) -> Tensor:
        if self.name == "scripts":
            return 2 * torch.rand(count, NOISE_INPUTS, device=device) - 1
        return torch.randn(count, NOISE_INPUTS, device=device)

    def seen(self, images: Tensor) -> Tensor:
        """As the critic gets them."""
        return 2 * pixels_of(self.world).to_unit(images) - 1 if self.name == "short" else images

    def critic_loss(self, critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
        """`short` has the logistic loss, and pulls the slope to 0.

        Held at a slope of 1, a small critic that points the wrong way cannot turn, and its generator draws noise.
        """
        if self.name != "short":
            return critic_loss(critic, real, fake)
        real, fake = self.seen(real), self.seen(fake)
        penalty = _slopes(critic, real, fake).square().mean()
        mistakes = F.softplus(critic(fake).float()) + F.softplus(-critic(real).float())
        return mistakes.mean() + FLAT_PENALTY * penalty

    def generator_loss(self, critic: Callable[[Tensor], Tensor], fake: Tensor) -> Tensor:
        scores = critic(self.seen(fake)).float()
        return F.softplus(-scores).mean() if self.name == "short" else -scores.mean()

    def begin(self, generator: nn.Module) -> None:
        if self.name == "short":
            self.average = copy.deepcopy(generator).requires_grad_(False)

    def teacher(self, generator: nn.Module) -> nn.Module:
        """What draws for others while `generator` learns."""
        return generator if self.average is None else self.average

    def phases(
        self,
        critic: nn.Module,
        critic_loss: Callable[[Batch], Loss],
        name: str,
        generator: nn.Module,
        loss: Callable[[Batch], Loss],
    ) -> list[Phase]:
        first = critic_phase(critic, critic_loss, self.world)
        second = Phase(name, generator.parameters(), loss, gan_adam(self.world))
        if self.name == "scripts":
            return [self._by_rmsprop(first, 1), self._by_rmsprop(second, SCRIPTS_CRITIC_STEPS)]
        if self.average is None:
            return [first, second]
        weights, averages = list(generator.parameters()), list(self.average.parameters())

        def update_average(batch: Batch) -> None:
            # In a short task the average spans a tenth of the steps, or it would remember where they started.
            torch._foreach_lerp_(list(averages), list(weights), max(1 - AVERAGING, min(1, 10 / batch.steps)))

        slow, fast = (Adam(lead * RATE * rate_factor(self.world), (0, 0.99), 1e-8) for lead in (1, CRITIC_LEAD))
        return [replace(first, adam=fast), replace(second, adam=slow, after_step=update_average)]

    def _by_rmsprop(self, phase: Phase, every: int) -> Phase:
        """With TensorFlow's decay."""
        optimiser = torch.optim.RMSprop(phase.parameters, RATE * rate_factor(self.world), alpha=0.9)
        return replace(phase, adam=Adam(), optimiser=optimiser, every=every)

    def end(self, generator: nn.Module) -> None:
        """The average takes the generator's place."""
        if self.average is not None:
            generator.load_state_dict(self.average.state_dict())
            self.average = None
