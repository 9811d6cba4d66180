"""The Continual Neural Dirichlet Process Mixture. It ignores task boundaries, and adds an expert in its sleep."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from bench.method import Adam, Batch, Gaussian, Lesson, Method, Networks, Phase, Plan, Settings, TrainSet, Vae, World

SLEEP_BATCH = 50
SLEEP_RATE = 3e-4
REVIEW_EVERY = 16


class DpmSettings(Settings):
    log_alpha: float | None = None
    """None sets it after each sleep, to the most at which the new expert keeps a held-out tenth of the memory."""
    memory: int | None = Field(None, ge=2)
    sleep_steps: PositiveInt | None = None
    max_experts: PositiveInt = 10


class Expert(Vae):
    """A VAE whose posterior also reads the earlier experts' features, with the gradient stopped."""

    count: Tensor

    def __init__(self, networks: Networks, earlier: Sequence["Expert"]) -> None:
        super().__init__(networks, networks.body())
        self.head = networks.head(networks.features * (len(earlier) + 1))
        self.earlier = nn.ModuleList(expert.encoder for expert in earlier)
        self.register_buffer("count", torch.ones((), dtype=torch.float64))

    def own_parameters(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.head.parameters(), *self.decoder.parameters()]

    def posterior(self, features: Sequence[Tensor]) -> Gaussian:
        """From each expert's features, up to its own."""
        return self.head(torch.cat([*(part.detach() for part in features[:-1]), features[-1]], 1))

    def encode(self, x: Tensor) -> Gaussian:
        return self.posterior([body(x) for body in (*self.earlier, self.encoder)])


class CnDpm(Method[DpmSettings]):
    name = "cn-dpm"
    version = 2
    source = "Lee, Ha, Zhang and Kim, A Neural Dirichlet Process Mixture Model for Task-Free Continual Learning, 2020"
    departures = (
        "Unless it is given, log alpha is set on held-out images of the short-term memory, and only ever falls.",
        "An expert learns from a batch only if neither another expert nor the memory takes more of it.",
        f"Lateral inputs join at the encoder's last layer; the memory is checked every {REVIEW_EVERY} steps; ELBOs "
        "take one sample; there are at most 10 experts.",
    )

    memory: Tensor
    stored: Tensor
    log_alpha: Tensor

    def __init__(self, settings: DpmSettings, world: World) -> None:
        super().__init__(settings, world)
        self.base_measure = Vae(self.networks).requires_grad_(False)
        self.experts = nn.ModuleList()
        self.asleep = False
        self.register_buffer("stored", torch.zeros((), dtype=torch.long))
        self.register_buffer("log_alpha", torch.tensor(1e30 if settings.log_alpha is None else settings.log_alpha))

    def components(self) -> list[Any]:
        return list(self.experts)

    def log_shares(self) -> Tensor:
        return torch.stack([expert.count for expert in self.components()]).log().log_softmax(0).float()

    def plan(self, train: TrainSet) -> Plan:
        if self.tasks_done:
            return {"action": "continue"}
        # The first task's size stands for the budget: a small one gets a small memory and a short sleep.
        memory, sleep = (1000, 12_000) if self.world.binary else (500, 8_000)
        task_steps = self.world.epochs * len(train) // self.world.batch_size
        return {
            "action": "start",
            "memory": min(self.settings.memory or min(memory, max(2, len(train) // 4)), max(2, len(train) // 2)),
            "sleep_steps": self.settings.sleep_steps or min(sleep, max(1, task_steps)),
        }

    def grow(self, plan: Plan) -> None:
        if plan["action"] == "start":
            self.capacity, self.sleep_steps = plan["memory"], plan["sleep_steps"]
            self.held_out = max(1, self.capacity // 10) if self.settings.log_alpha is None else 0
            # The last slot takes whatever is not to be kept.
            self.register_buffer("memory", torch.zeros(self.capacity + 1, *self.world.shape, dtype=torch.uint8))
        self.asleep = plan["action"] == "sleep"
        if self.asleep:
            expert = Expert(self.networks, self.components())
            expert.count.fill_(self.capacity)
            self.networks.start_at_mean(expert.decoder, self.memory[:-1].float().mean(0) / 255)
            self.experts.append(expert)
        elif plan["action"] == "wake":
            self.stored.zero_()
            self.memory.zero_()
            self.log_alpha.fill_(plan["log_alpha"])

    def begin_task(self, train: TrainSet) -> Lesson:
        return Lesson(review_every=REVIEW_EVERY)

    def review(self) -> Plan | None:
        if self.asleep:
            log_alpha = self.log_alpha.item()
            if self.held_out:
                x, expert = self.pixels.from_bytes(self.memory[: self.held_out]), self.components()[-1]
                log_alpha = min(
                    log_alpha, (expert.count.log() + expert.elbo(x) - self.base_measure.elbo(x)).min().item()
                )
            return {"action": "wake", "log_alpha": log_alpha}
        if self.stored.item() >= self.capacity and len(self.experts) < self.settings.max_experts:
            return {"action": "sleep", "expert": len(self.experts), "hold": self.sleep_steps}
        return None

    @torch.no_grad()
    def remember(self, x: Tensor, novel: Tensor) -> None:
        slots = (self.stored + novel.cumsum(0) - 1).where(novel, self.capacity).clamp_max(self.capacity)
        self.memory[slots] = self.pixels.to_bytes(x) * (slots < self.capacity)[:, None, None, None]
        self.stored.add_(novel.sum())

    def wake_loss(self, in_use: Tensor, batch: Batch) -> Tensor:
        x, experts = batch.images, self.components()
        if not experts:
            self.remember(x, torch.ones(len(x), dtype=torch.bool, device=x.device))
            return x.new_zeros(())
        features = [expert.encoder(x) for expert in experts]
        elbos = torch.stack([e.elbo_under(e.posterior(features[: k + 1]), x) for k, e in enumerate(experts)])
        with torch.no_grad():
            scores = torch.stack([expert.count for expert in experts]).log().float()[:, None] + elbos
            novel = self.log_alpha + self.base_measure.elbo(x) > scores.amax(0)
            responsibilities = scores.softmax(0) * ~novel
            usage = responsibilities.sum(1)
            for expert, share in zip(experts, usage, strict=True):
                expert.count.add_(share)
            # Adam's step is as long for two misrouted images as for a batch, and a few such steps undo an expert.
            in_use.copy_(usage >= usage.max().maximum(novel.sum()))
            self.remember(x, novel)
        return -(responsibilities * elbos).sum(0).mean()

    def sleep_loss(self, batch: Batch) -> Tensor:
        rows = torch.randint(self.held_out, self.capacity, (SLEEP_BATCH,), device=self.device)
        return -self.components()[-1].elbo(self.pixels.from_bytes(self.memory[rows])).mean()

    def phases(self) -> list[Phase]:
        rate = max(SLEEP_RATE, self.world.learning_rate)
        if self.asleep:
            return [Phase("sleep", self.components()[-1].own_parameters(), self.sleep_loss, Adam(rate))]
        experts = self.components()
        in_use = torch.zeros(len(experts), dtype=torch.bool, device=self.device)
        gates = {each: gate for expert, gate in zip(experts, in_use, strict=True) for each in expert.own_parameters()}
        adam = Adam(rate * (0.003 if self.world.binary else 0.1), gates=gates)
        # Every sleep changes the graph, so compiling it would not pay.
        return [Phase("wake", gates, partial(self.wake_loss, in_use), adam, compile=False)]
