"""The class that every method extends."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, get_args

import torch
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor, nn
from typing_extensions import TypeVar

from bench.method.component import Component, GaussianComponent, best_component
from bench.method.lesson import Batch, Examples, Lesson, Phase, TrainSet, mean_in_blocks
from bench.networks.papers import Networks
from bench.spec.abilities import Ability
from bench.spec.world import World

Plan = dict[str, Any]


class Settings(BaseModel):
    """A method's typed settings. `--set NAME.KEY=VALUE` changes them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class VaeSettings(Settings):
    importance_samples: PositiveInt | None = None
    """K of the IWELBO to train on. None trains on the ELBO."""

    def bound(self, component: Component, x: Tensor, world: World) -> Tensor:
        if self.importance_samples is None:
            return component.elbo(x, world.elbo_samples)
        return component.iwelbo(x, self.importance_samples)

    def mean_bound(self, component: Component, images: Tensor, world: World) -> float:
        return mean_in_blocks(lambda x: self.bound(component, x, world), images)


S = TypeVar("S", bound=Settings, default=Settings, covariant=True)
V = TypeVar("V", bound=VaeSettings, default=VaeSettings, covariant=True)


class Method(nn.Module, Generic[S]):
    """Says what to learn; the harness does the rest.

    For each task the harness calls `plan`, `grow`, `begin_task`, `phases`, trains, and calls `end_task`. Whatever must
    outlast a task is a parameter, a buffer, or something that `grow` sets.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when results change, so that old runs neither resume nor share a cell with new ones."""
    source: ClassVar[str] = ""
    departures: ClassVar[tuple[str, ...]] = ()
    """Choices that the source does not make. Tables show them as footnotes."""
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    """Further names for this class, each with its settings."""
    own_networks: ClassVar[bool] = False
    """It brings its own networks or schedule. Tables say so."""
    channels_last: ClassVar[bool] = False
    """Its convolutions may use that faster layout, under which `.view` fails. Those of built-in methods do."""
    ceiling: ClassVar[bool] = False
    """It is given all tasks at once, and is never ranked."""
    Settings: ClassVar[type[Settings]] = Settings
    """`class Mine(Method[MySettings])` sets it too."""

    anchor: Tensor

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        named = [kind for base in vars(cls).get("__orig_bases__", ()) for kind in get_args(base)]
        if named and inspect.isclass(named[0]) and issubclass(named[0], Settings) and "Settings" not in vars(cls):
            cls.Settings = named[0]

    def __init__(self, settings: S, world: World) -> None:
        super().__init__()
        self.settings = settings
        self.world = world
        self.networks = Networks(world)
        self.pixels = self.networks.pixels
        self.tasks_done = 0
        self.register_buffer("anchor", torch.empty(0))

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @classmethod
    def version_in(cls, settings: Any, world: World) -> int:
        """`version`, plus one for each change that reached only some jobs, this among them."""
        return cls.version

    @classmethod
    def abilities(cls, settings: Any, world: World) -> set[Ability]:
        """What the model can do. Defining a hook declares its ability; override this where that depends on the job."""
        found = {ability for hook, gives in _DECLARED_BY.items() if _defines(cls, hook) for ability in gives}
        if _defines(cls, "generators") and _defines(cls, "deployed"):
            found.add(Ability.TEACH)
        if labels := inspect.signature(cls.sample).parameters.get("labels"):
            found |= {Ability.SAMPLE_CLASS} if world.classes else set()
            found -= {Ability.SAMPLE} if labels.default is labels.empty and not world.classes else set()
        return found

    @classmethod
    def refusal(cls, settings: Any, world: World) -> str | None:
        """Why it cannot run on such images, if it cannot."""
        return None

    @classmethod
    def expansion_thresholds(cls, settings: Any, world: World, budget: str, extractor: str) -> dict[str, float]:
        """What it will read from `world.thresholds`, which in this call holds the sequence file's."""
        return {}

    @classmethod
    def loaded_files(cls, settings: Any) -> Sequence[str | Path]:
        """Files that it reads, such as pretrained weights. Their content is part of a run's identity."""
        return ()

    @classmethod
    def needs_features(cls, settings: Any) -> bool:
        """Whether it calls `TrainSet.frechet_distance`, whose extractor must then load before training starts."""
        return False

    def plan(self, train: TrainSet) -> Plan:
        """Looks at the new task and returns a JSON decision: an `action`, with any `scores` and `threshold`."""
        return {"action": "continue"}

    def grow(self, plan: Plan) -> None:
        """Makes every structural change, from the plan alone. Loading a model replays its plans."""

    def begin_task(self, train: TrainSet) -> Lesson | None:
        """Makes data-dependent starts and says what to replay. On resuming it runs again, from the same state."""
        return None

    def phases(self) -> Sequence[Phase]:
        """What to step for each batch, in order. Asked again after each `grow`, with fresh optimisers."""
        raise NotImplementedError(f"{type(self).__name__} must define phases().")

    def student_batch(self, batch: Batch) -> Examples:
        """What the scored model trains on for this batch. Override it if a loss replays afresh: the bounds read it."""
        return Examples(batch.images, batch.labels, batch.codes)

    def review(self) -> Plan | None:
        """A plan to `grow` by in the middle of a task; see `Lesson.review_every`.

        With `hold: n` in the plan, the task waits while the new phases take n steps, and `review` is called again.
        """
        return None

    def end_task(self, train: TrainSet) -> None:
        """Stores statistics of the finished task in buffers."""

    def components(self) -> Sequence[Component]:
        """The densities of the mixture that is scored."""
        raise NotImplementedError(f"{type(self).__name__} must define components().")

    def log_shares(self) -> Tensor:
        """The logarithm of each component's weight."""
        count = len(self.components())
        return torch.full((count,), -math.log(count), device=self.device)

    def choose(self, x: Tensor) -> Tensor:
        """The index of the component that handles each image."""
        components = self.components() if _defines(type(self), "components") else ()
        if len(components) <= 1:
            return torch.zeros(len(x), dtype=torch.long, device=x.device)
        return best_component([component.elbo(x) for component in components], self.log_shares())

    def reconstruct(self, x: Tensor, sampled: bool = False, chosen: Tensor | None = None) -> Tensor:
        """`chosen` is `choose(x)`, where the caller has it."""
        chosen = self.choose(x) if chosen is None else chosen
        return self._routed(chosen, torch.empty_like(x), lambda part, rows: part.reconstruct(x[rows], sampled))

    def rate(self, x: Tensor, chosen: Tensor | None = None) -> Tensor:
        """Nats that the latent and the choice of component cost."""
        chosen = self.choose(x) if chosen is None else chosen
        rates = self._routed(chosen, x.new_empty(len(x)), lambda part, rows: part.rate(x[rows]))
        return rates - self.log_shares()[chosen]

    def sample(self, count: int) -> Tensor:
        chosen = torch.multinomial(self.log_shares().exp(), count, replacement=True)
        images = torch.empty(count, *self.world.shape, device=self.device)
        return self._routed(chosen, images, lambda part, rows: part.sample(len(rows)))

    def classify(self, x: Tensor) -> Tensor:
        """Class logits, on a supervised sequence."""
        raise NotImplementedError(f"{type(self).__name__} cannot classify.")

    def generators(self) -> Sequence[Callable[[int], Tensor]]:
        """One sampler for each expert. They fill the sample grid, and their number is the `components` cost."""
        if _defines(type(self), "components"):
            return [component.sample for component in self.components()]
        return [partial(draw_samples, self)] if _defines(type(self), "sample") else []

    def deployed(self) -> nn.Module | None:
        """The part that is evaluated, where that is not the whole: a student."""
        return None

    def _routed(self, chosen: Tensor, result: Tensor, work: Callable[[Component, Tensor], Tensor]) -> Tensor:
        for index, component in enumerate(self.components()):
            rows = (chosen == index).nonzero()[:, 0]
            if len(rows):
                result[rows] = work(component, rows).to(result.dtype)
        return result


_DECLARED_BY = {
    "components": {Ability.DENSITY, Ability.SAMPLE, Ability.RECONSTRUCT, Ability.RATE, Ability.LATENTS},
    "reconstruct": {Ability.RECONSTRUCT},
    "rate": {Ability.RATE},
    "sample": {Ability.SAMPLE},
    "classify": {Ability.CLASSIFY},
}


def _defines(kind: type, hook: str, base: type = Method) -> bool:
    return getattr(kind, hook) is not getattr(base, hook)


def abilities_of(model: Method) -> set[Ability]:
    """Those of its class, less any that it leaves to components which lack them."""
    found = set(model.abilities(model.settings, model.world))
    components = model.components() if Ability.DENSITY in found else ()
    for hook in ("reconstruct", "rate"):
        if not _defines(type(model), hook) and not all(_defines(type(part), hook, Component) for part in components):
            found -= _DECLARED_BY[hook]
    if not _defines(type(model), "sample") and lacks_a_sampler(model):
        found -= {Ability.SAMPLE}
    return found if all(isinstance(part, GaussianComponent) for part in components) else found - {Ability.LATENTS}


def lacks_a_sampler(model: Method) -> bool:
    """Whether one of its components has a prior of its own, and does not say how to draw from it."""
    components = model.components() if Ability.DENSITY in model.abilities(model.settings, model.world) else ()
    stock = [part for part in components if type(part).sample is GaussianComponent.sample]
    return any(isinstance(part, GaussianComponent) and part.has_own_weights for part in stock)


def draw_samples(model: Any, count: int, labels: Tensor | None = None) -> Tensor:
    """`model.sample`. A class-conditional model is asked for the labels, or else for each class in turn."""
    if Ability.SAMPLE_CLASS not in model.abilities(model.settings, model.world):
        return model.sample(count)
    in_turn = torch.arange(count, device=model.device) % model.world.classes
    return model.sample(count, labels=in_turn if labels is None else labels)
