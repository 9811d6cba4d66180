"""The ways in which the built-in methods train a GAN. docs/methods.md compares them."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method.averaging import averaging_step
from bench.method.base import Settings
from bench.method.gan import NOISE_INPUTS, RATE, critic_loss, critic_phase, gan_adam, rate_factor, slopes
from bench.method.lesson import Adam, Batch, Loss, Phase
from bench.networks.papers import Networks
from bench.networks.pixels import pixels_of
from bench.spec.world import World

SCRIPTS_CRITIC_STEPS = 5
AVERAGING = 0.996
FLAT_PENALTY, PENALISED_SHARE = 0.2, 4
CRITIC_WIDENING = 3
LEAST_VARIANCE = 0.01
LARGEST_LOGIT = 10

SHORT_RECIPE = (
    "At reduced budgets its GAN has the logistic loss, averaged weights and a new, wider critic for each task."
)
"""For a method's `departures`."""


class GanSettings(Settings):
    recipe: Literal["paper", "short", "scripts"] | None = None
    """None is `short` with narrowed networks or a learning rate from 1e-3, as at reduced budgets, and else `paper`."""

    def recipe_in(self, world: World) -> str:
        return self.recipe or ("short" if world.width < 1 or world.learning_rate >= 1e-3 else "paper")

    def recipe_changes(self, world: World) -> int:
        """For `Method.version_in`."""
        return 2 if self.recipe_in(world) == "short" else 0


class EvenContrast(nn.Module):
    """Brings every image to a like contrast around its mean colour, so that faint strokes count as bold ones do."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.pixels = pixels_of(world)

    def forward(self, images: Tensor) -> Tensor:
        images = 2 * self.pixels.to_unit(images) - 1
        colour = images.mean((2, 3), keepdim=True)
        detail = images - colour
        return colour.addcmul(detail, (detail.square().mean((1, 2, 3), keepdim=True) + LEAST_VARIANCE).rsqrt())


class GanRecipe(nn.Module):
    """Trains one generator a task. It holds weights only from `begin` to `end`, so a finished model has none of it."""

    def __init__(self, settings: GanSettings, world: World) -> None:
        super().__init__()
        self.name, self.world, self.pixels = settings.recipe_in(world), world, pixels_of(world)
        self.average: nn.Module | None = None
        self.task_critic: nn.Module | None = None

    def begin(self, generator: nn.Module, critic: nn.Sequential) -> None:
        """`short` leaves `critic` aside for a new one: another task's critic can drive a generator to blank images."""
        if self.name != "short":
            return
        self.average = copy.deepcopy(generator).requires_grad_(False)
        widening = min(CRITIC_WIDENING, 1 / self.world.width) if self.world.convolutional else 1
        last = critic[-1]
        assert isinstance(last, nn.Linear)
        wider = Networks(self.world.model_copy(update={"width": self.world.width * max(1, widening)}))
        self.task_critic = nn.Sequential(EvenContrast(self.world), *wider.critic(last.out_features))
        self.task_critic.to(last.weight.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def end(self, generator: nn.Module) -> None:
        """The average takes the generator's place."""
        if self.average is not None:
            generator.load_state_dict(self.average.state_dict())
        self.average = self.task_critic = None

    def teacher(self, generator: nn.Module) -> nn.Module:
        """What draws for others while `generator` learns."""
        return generator if self.average is None else self.average

    def judge(self, critic: nn.Module) -> nn.Module:
        """The critic that learns in this task."""
        return critic if self.task_critic is None else self.task_critic

    def raw(self, generator: nn.Module, count: int, condition: Tensor | None = None) -> Tensor:
        """The generator's output for fresh noise, which `condition` follows."""
        shape, device = (count, NOISE_INPUTS), next(generator.parameters()).device
        noise = (
            2 * torch.rand(shape, device=device) - 1 if self.name == "scripts" else torch.randn(shape, device=device)
        )
        return generator(noise if condition is None else torch.cat([noise, condition], 1))

    def draw(self, generator: nn.Module, count: int, condition: Tensor | None = None) -> Tensor:
        return self.pixels.draw(self.raw(generator, count, condition))

    def critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor, outputs: Tensor | None = None) -> Tensor:
        """`outputs` says which of the critic's judges each row, if not the first.

        `short` pulls the slope to 0. Held at 1, a small critic that points the wrong way cannot turn.
        """
        score = partial(self._score, critic, outputs)
        if self.name != "short":
            return critic_loss(score, real, fake)
        of_fake, of_real = self._score(
            critic, None if outputs is None else outputs.repeat(2), torch.cat([fake, real])
        ).chunk(2)
        some = -(-len(real) // PENALISED_SHARE)
        unit = (self.pixels.high - self.pixels.low) / 2
        penalty = (unit * slopes(score, real[:some], fake[:some])).square().mean()
        return (F.softplus(of_fake) + F.softplus(-of_real)).mean() + FLAT_PENALTY * penalty

    def generator_loss(self, critic: nn.Module, raw: Tensor, outputs: Tensor | None = None) -> Tensor:
        """`short` holds back pixels far into black or white, from where no gradient would bring them back."""
        scores = self._score(critic, outputs, self.pixels.draw(raw))
        if self.name != "short":
            return -scores.mean()
        logits = raw.float() * (2 if self.pixels.low < 0 else 1)
        return F.softplus(-scores).mean() + F.softshrink(logits, LARGEST_LOGIT).square().mean()

    def phases(
        self,
        critic: nn.Module,
        critic_loss: Callable[[Batch], Loss],
        name: str,
        generator: nn.Module,
        loss: Callable[[Batch], Loss],
    ) -> list[Phase]:
        first = critic_phase(self.judge(critic), critic_loss, self.world)
        second = Phase(name, generator.parameters(), loss, gan_adam(self.world))
        if self.name == "scripts":
            return [self._by_rmsprop(first, 1), self._by_rmsprop(second, SCRIPTS_CRITIC_STEPS)]
        if self.average is None:
            return [first, second]
        adam = Adam(self.world.learning_rate, (0, 0.99), 1e-8)
        follow = averaging_step(self.average.parameters(), generator.parameters(), AVERAGING)
        return [replace(first, adam=adam), replace(second, adam=adam, after_step=follow)]

    def _score(self, critic: nn.Module, outputs: Tensor | None, images: Tensor) -> Tensor:
        scores = self.judge(critic)(images).float()
        return scores[:, :1] if outputs is None else scores.gather(1, outputs[: len(images), None])

    def _by_rmsprop(self, phase: Phase, every: int) -> Phase:
        """With TensorFlow's decay."""
        optimiser = torch.optim.RMSprop(phase.parameters, RATE * rate_factor(self.world), alpha=0.9)
        return replace(phase, adam=Adam(), optimiser=optimiser, every=every)
