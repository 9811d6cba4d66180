"""Lineage: a mixture with one small node a task, each started near its answer and then frozen.

On binary images a node is an exact autoregressive density, copied from the old node that explains the new task best.
On continuous images it is a VAE with a learned prior, started at the task's probabilistic PCA.
"""

import copy
import math

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method import (
    Ability,
    Adam,
    Batch,
    Component,
    Gaussian,
    Lesson,
    Method,
    Networks,
    Phase,
    Plan,
    Settings,
    TrainSet,
    World,
    mean_in_blocks,
)

PROBE_IMAGES = 256
PCA_IMAGES = 4096
WARM_UP, DECAY = 0.02, 0.7
"""The first and the last share of a task's steps, over which the learning rate rises from and falls to zero."""


class LineageSettings(Settings):
    learning_rate: PositiveFloat = 8e-3
    max_epochs: PositiveInt = 24
    max_steps: PositiveInt = 6000
    """A task takes the budget's epochs (half, if binary), cut to `max_epochs` and to those that fit in `max_steps`."""
    warm_start: bool = True
    """False starts every node from random weights."""

    radius: NonNegativeInt = 4
    """Binary: how far a pixel's own window reaches, up and to each side."""
    row_context: bool = True
    """Binary: False leaves each pixel its window and its position."""
    dropout: float = Field(0.1, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.1
    """Binary, as is `dropout`: a small task is soon learned by heart."""

    rate_weight: PositiveFloat = 2
    """Continuous: the KL term's weight in training. More gives a lower rate and a higher error."""
    learned_prior: bool = True
    """Continuous: False keeps N(0, I)."""


class MaskedLinear(nn.Linear):
    """An output sees only the inputs of a strictly lower rank (Germain et al., MADE, 2015)."""

    mask: Tensor

    def __init__(self, input_ranks: Tensor, output_ranks: Tensor) -> None:
        super().__init__(len(input_ranks), len(output_ranks))
        self.register_buffer("mask", output_ranks[:, None] > input_ranks)

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight * self.mask, self.bias)


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def correction(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """A perceptron that starts by adding nothing."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), zeroed(nn.Linear(hidden, outputs)))


class RowContext(nn.Module):
    """Features for each pixel from all the pixels before it. Its wide layers run once a row, not once a pixel."""

    HIDDEN, RECENT_ROWS = 128, 3

    def __init__(self, rows: int, columns: int, features: int, dropout: float) -> None:
        super().__init__()
        hidden, places = self.HIDDEN, torch.arange(columns)
        self.pixel_codes = nn.Parameter(0.02 * torch.randn(rows, columns, hidden))
        self.row_codes = nn.Parameter(torch.zeros(rows, hidden))
        self.recent = nn.Linear(self.RECENT_ROWS * columns, hidden)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(hidden), correction(hidden, hidden, hidden), nn.Dropout(dropout))
            for _ in range(2)
        )
        self.spread = nn.Sequential(nn.LayerNorm(hidden), nn.Dropout(dropout), nn.Linear(hidden, columns * features))
        self.from_left = zeroed(MaskedLinear(places, places.repeat_interleave(features)))

    def from_above(self, bits: Tensor) -> Tensor:
        """A running sum of the lit pixels' codes, as in NADE (Larochelle and Murray, 2011), moved down one row."""
        running = torch.einsum("nrc,rch->nrh", bits, self.pixel_codes).cumsum(1)
        recent = F.pad(2 * bits - 1, (0, 0, self.RECENT_ROWS, -1)).unfold(1, self.RECENT_ROWS, 1).flatten(2)
        state = F.pad(running, (0, 0, 1, -1)) + self.recent(recent) + self.row_codes
        for block in self.blocks:
            state = state + block(state)
        return self.spread(state)


class PixelNode(nn.Module, Component):
    """p(x) as a product of p(pixel | the pixels before it). A colour image's channels are interleaved as rows."""

    FEATURES, HIDDEN = 12, 48
    noise_size = 0

    def __init__(self, networks: Networks, settings: LineageSettings) -> None:
        super().__init__()
        self.pixels, self.radius = networks.pixels, settings.radius
        self.channels, self.columns = networks.world.channels, networks.world.size
        self.rows = self.channels * networks.world.size
        self.neighbours = 2 * self.radius * (self.radius + 1)
        self.position_codes = nn.Parameter(torch.zeros(self.rows, self.columns * self.FEATURES))
        self.context = (
            RowContext(self.rows, self.columns, self.FEATURES, settings.dropout) if settings.row_context else None
        )
        self.merge = nn.Linear(self.neighbours + self.FEATURES, self.HIDDEN)
        self.head = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(self.HIDDEN, self.HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(self.HIDDEN, 1),
        )

    def row_features(self, bits: Tensor) -> Tensor:
        codes = self.position_codes.expand(len(bits), -1, -1)
        return codes + self.context.from_above(bits) if self.context else codes

    def logits(self, bits: Tensor, features: Tensor) -> Tensor:
        """For as many of the last rows of `bits` (N x rows x columns) as `features` has."""
        signs, rows, radius = 2 * bits - 1, features.shape[1], self.radius
        if self.context:
            features = features + self.context.from_left(signs[:, -rows:])
        features = features.unflatten(-1, (self.columns, self.FEATURES))
        padded = F.pad(signs, (radius, radius, radius, 0), value=-1)[:, -rows - radius :]
        windows = padded.unfold(1, radius + 1, 1).unfold(2, 2 * radius + 1, 1).flatten(3)
        # In reading order, the pixel itself comes straight after its neighbours.
        near, far = self.merge.weight.split([self.neighbours, self.FEATURES], 1)
        hidden = F.linear(windows.flatten(0, 2)[:, : self.neighbours], near, self.merge.bias)
        hidden = hidden.addmm(features.flatten(0, 2), far.T)
        return self.head(hidden).view(features.shape[:3]) + features[..., 0]

    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        bits = x.transpose(1, 2).flatten(1, 2)
        logits = self.logits(bits, self.row_features(bits))
        return self.pixels.log_prob(logits[:, None], bits[:, None]).expand(len(noise), -1)

    @torch.no_grad()
    def sample(self, count: int) -> Tensor:
        bits = self.position_codes.new_zeros(count, self.rows, self.columns)
        for row in range(self.rows):
            features = self.row_features(bits)[:, row : row + 1]
            for column in range(self.columns):
                bits[:, row, column] = self.pixels.draw(self.logits(bits[:, : row + 1], features)[:, 0, column])
        return bits.unflatten(1, (-1, self.channels)).transpose(1, 2)


class SubspaceNode(nn.Module, Component):
    """Probabilistic PCA (Tipping and Bishop, 1999), with learned corrections to its encoder, decoder and prior."""

    centre: Tensor
    spreads: Tensor
    """Each direction's standard deviation in the task's images."""
    noise_shares: Tensor
    """The part of each direction's variance that PCA leaves to pixel noise. It is also the posterior's variance."""

    def __init__(self, world: World, settings: LineageSettings) -> None:
        super().__init__()
        self.world, self.rate_weight = world, settings.rate_weight
        pixels, hidden = math.prod(world.shape), max(16, round(512 * world.width))
        self.noise_size = latent = min(pixels, math.ceil(128 * math.sqrt(world.width)))
        self.register_buffer("centre", torch.full((pixels,), sum(world.pixel_range) / 2))
        self.register_buffer("spreads", torch.ones(latent))
        self.register_buffer("noise_shares", torch.full((latent,), 0.5))
        # Stored with entries of about 1, so that one learning rate suits these and the corrections.
        self.directions = nn.Parameter(torch.randn(latent, pixels))
        self.offset = nn.Parameter(torch.zeros(pixels))
        self.encoder = correction(latent, hidden, 2 * latent)
        self.decoder = correction(latent, hidden, latent)
        places, ranks = torch.arange(latent), torch.linspace(0, latent - 1, hidden).floor() + 0.5
        layers = MaskedLinear(places, ranks), nn.SiLU(), zeroed(MaskedLinear(ranks, places.repeat(2)))
        self.prior = nn.Sequential(*layers) if settings.learned_prior else None

    @torch.no_grad()
    def start_at_pca(self, images: Tensor) -> None:
        """The linear VAE that minimises the training loss on `images`, before clipping."""
        rows = images.flatten(1)
        self.centre.copy_(rows.mean(0))
        _, singular, directions = torch.svd_lowrank(rows - self.centre, min(2 * self.noise_size, *rows.shape))
        found = min(self.noise_size, len(singular))
        self.directions[:found] = directions.T[:found] * math.sqrt(rows.shape[1])
        variances = F.pad(singular[:found].square() / len(rows), (0, self.noise_size - found))
        noise = self.rate_weight * self.world.variance
        # PCA would switch the weaker directions off, where no gradient could reach them.
        variances = variances.clamp_min(1.02 * noise)
        self.spreads.copy_(variances.sqrt())
        self.noise_shares.copy_(noise / variances)

    def encode(self, x: Tensor) -> Gaussian:
        whitened = F.linear(x.flatten(1) - self.centre, self.directions) / (self.spreads * math.sqrt(len(self.centre)))
        shift, log_scale = self.encoder(whitened).chunk(2, -1)
        sigmas = self.noise_shares.sqrt()
        return Gaussian(whitened * (1 - self.noise_shares).sqrt() + shift * sigmas, sigmas.log() + log_scale)

    def decode(self, z: Tensor) -> Tensor:
        """The mean image."""
        coefficients = z * self.spreads * (1 - self.noise_shares).sqrt() + self.decoder(z)
        image = self.centre + self.offset + (coefficients / math.sqrt(len(self.centre))) @ self.directions
        return image.clamp(*self.world.pixel_range).unflatten(-1, self.world.shape)

    def prior_given(self, z: Tensor) -> Gaussian:
        """Each coordinate's Gaussian given the coordinates before it."""
        if self.prior is None:
            return Gaussian(torch.zeros_like(z), torch.zeros_like(z))
        return Gaussian(*self.prior(z).to(z.dtype).chunk(2, -1))

    def log_likelihood_given(self, x: Tensor, z: Tensor) -> Tensor:
        variance = self.world.variance
        error = (self.decode(z) - x).square().sum((-3, -2, -1))
        return -0.5 * (error / variance + len(self.centre) * math.log(2 * math.pi * variance))

    def divergence(self, posterior: Gaussian, z: Tensor) -> Tensor:
        """An unbiased estimate of the KL: each coordinate's term is exact, given the draws before it."""
        prior = self.prior_given(z)
        return Gaussian(
            (posterior.mean - prior.mean) / prior.log_sigma.exp(), posterior.log_sigma - prior.log_sigma
        ).kl()

    def log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        posterior = self.encode(x)
        z = posterior.draw(noise)
        prior = self.prior_given(z).log_density(z)
        return self.log_likelihood_given(x, z) + prior - posterior.log_density_of_draw(noise)

    def objective(self, x: Tensor) -> Tensor:
        posterior = self.encode(x)
        z = posterior.draw(torch.randn_like(posterior.mean))
        return self.log_likelihood_given(x, z) - self.rate_weight * self.divergence(posterior, z)

    def reconstruct(self, x: Tensor, sampled: bool = False) -> Tensor:
        posterior = self.encode(x)
        return self.decode(posterior.draw(torch.randn_like(posterior.mean)) if sampled else posterior.mean)

    def rate(self, x: Tensor) -> Tensor:
        posterior = self.encode(x)
        return self.divergence(posterior, posterior.draw(self.noise(x, 8))).mean(0)

    @torch.no_grad()
    def sample(self, count: int) -> Tensor:
        noise = torch.randn(count, self.noise_size, device=self.centre.device)
        z = noise
        # Pass i settles coordinate i, and leaves those before it as they are.
        for _ in range(self.noise_size):
            z = self.prior_given(z).draw(noise)
        return self.decode(z)


def rise_hold_fall(progress: Tensor) -> Tensor:
    return (progress / WARM_UP + 0.05).clamp_max(1) * ((1 - progress) / DECAY).clamp_max(1)


class Lineage(Method[LineageSettings]):
    name = "lineage"
    source = "This project; see docs/lineage.md"
    own_networks = True

    def __init__(self, settings: LineageSettings, world: World) -> None:
        super().__init__(settings, world)
        self.nodes = nn.ModuleList()

    @classmethod
    def abilities(cls, settings: LineageSettings, world: World) -> set[Ability]:
        return {Ability.DENSITY, Ability.SAMPLE, *([] if world.binary else [Ability.RECONSTRUCT, Ability.RATE])}

    def components(self) -> list[PixelNode | SubspaceNode]:
        return [node for node in self.nodes if isinstance(node, PixelNode | SubspaceNode)]

    def plan(self, train: TrainSet) -> Plan:
        if not (self.nodes and self.world.binary and self.settings.warm_start):
            return {"action": "add"}
        images = train.take(PROBE_IMAGES).images
        costs = [-mean_in_blocks(node.elbo, images) for node in self.components()]
        return {"action": "copy", "parent": costs.index(min(costs)), "scores": costs}

    def grow(self, plan: Plan) -> None:
        if plan["action"] == "copy":
            self.nodes.append(copy.deepcopy(self.nodes[plan["parent"]]))
        elif self.world.binary:
            self.nodes.append(PixelNode(self.networks, self.settings))
        else:
            self.nodes.append(SubspaceNode(self.world, self.settings))

    def begin_task(self, train: TrainSet) -> Lesson:
        if isinstance(node := self.nodes[-1], SubspaceNode) and self.settings.warm_start:
            node.start_at_pca(train.take(PCA_IMAGES).images)
        # A binary node's step costs several of a dense VAE's.
        allowed = math.ceil(self.world.epochs / 2) if self.world.binary else self.world.epochs
        fitting = max(1, self.settings.max_steps * self.world.batch_size // len(train))
        return Lesson(epochs=min(allowed, self.settings.max_epochs, fitting))

    def phases(self) -> list[Phase]:
        node = self.components()[-1]
        objective = node.objective if isinstance(node, SubspaceNode) else node.elbo

        def loss(batch: Batch) -> Tensor:
            return -objective(batch.images).mean()

        decay = self.settings.weight_decay if self.world.binary else 0
        adam = Adam(self.settings.learning_rate, (0.9, 0.99), 1e-8, decay, schedule=rise_hold_fall)
        return [Phase("node", list(node.parameters()), loss, adam)]
