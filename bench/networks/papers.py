"""The papers' networks, at the size that a sequence and a budget ask for."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parameter import is_lazy

from bench.networks.doubling import DoublingConv
from bench.networks.gaussian import Gaussian
from bench.networks.pixels import at_least_float32, pixels_of
from bench.networks.tanh import QuickTanh
from bench.networks.winograd import SameSizeConv
from bench.spec.world import World

DECODER_CHANNELS = (256, 256, 256, 256, 256)
"""The first map, of up to 8x8, then the layers that double, keep, double and keep its size."""
EXTRA_DOUBLINGS = (128, 64, 32)
"""One more above each of the sizes 32, 64 and 128. The papers have those three sizes, and no others."""


class ToGaussian(nn.Module):
    def __init__(self, softplus: bool) -> None:
        super().__init__()
        self.softplus = softplus

    def forward(self, features: Tensor) -> Gaussian:
        mean, spread = at_least_float32(features).chunk(2, -1)
        return Gaussian(mean, (F.softplus(spread) + 1e-6).log() if self.softplus else spread)


class Trim(nn.Module):
    """Cuts a map down to the image's size."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x[..., : self.size, : self.size].contiguous()


class Networks:
    """Makes fresh networks: dense below 32x32, convolutional from there. Decoders end in raw outputs for `pixels`."""

    def __init__(self, world: World, scale: float = 1) -> None:
        self.world = world
        self.pixels = pixels_of(world)
        self._width = world.width * scale
        self.features = self._wide(1024) if world.convolutional else round(world.hidden * scale)
        """Outputs of `body`."""
        self._extra_doublings = EXTRA_DOUBLINGS[: sum(world.size > size for size in (32, 64, 128))]
        self._magnification = 4 * 2 ** len(self._extra_doublings)

    def body(self) -> nn.Sequential:
        """An encoder or critic up to its last hidden layer."""
        if not self.world.convolutional:
            return nn.Sequential(*self.shared_encoder(), *self.dense(self.features, self.features))
        return nn.Sequential(*self._down(self.world.channels, (64, 128, 256, 512)), *self._to_features(512))

    def head(self, inputs: int | None = None, latent: int | None = None) -> nn.Sequential:
        """From features to a `Gaussian`."""
        layer = self.linear(inputs or self.features, 2 * (latent or self.world.latent))
        if not self.world.convolutional:
            for half in layer.weight.data.chunk(2):
                nn.init.xavier_uniform_(half)
        return nn.Sequential(layer, ToGaussian(softplus=self.world.convolutional))

    def encoder(self) -> nn.Sequential:
        return nn.Sequential(*self.body(), *self.head())

    def critic(self, outputs: int = 1) -> nn.Sequential:
        return nn.Sequential(*self.body(), self.linear(self.features, outputs))

    def classifier(self, classes: int | None = None) -> nn.Sequential:
        """Class logits, from 5x5 convolutions of 32 and 64 with pooling, dense 1024 and dropout, at any image size."""
        classes = classes or self.world.classes
        if not classes:
            raise ValueError("This sequence has no labels: say how many classes the classifier has.")
        channels = [self.world.channels, self._wide(32), self._wide(64)]
        layers: list[nn.Module] = []
        for a, b in pairwise(channels):
            layers += [nn.Conv2d(a, b, 5, padding=2), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        hidden = nn.Linear(channels[-1] * math.ceil(self.world.size / 4) ** 2, self._wide(1024))
        output = nn.Linear(hidden.out_features, classes)
        return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(0.5), output)

    def decoder(self, inputs: int | None = None, channels: Sequence[int] = DECODER_CHANNELS) -> nn.Sequential:
        """Its first layer is linear, for `widen`. `channels` applies to the convolutional form."""
        inputs = inputs or self.world.latent
        if not self.world.convolutional:
            return nn.Sequential(*self.dense(inputs, self.features), *self.specific_decoder())
        return nn.Sequential(*self._to_map(inputs, channels[0]), *self._up(channels))

    def shared_encoder(self) -> nn.Sequential:
        if not self.world.convolutional:
            return nn.Sequential(nn.Flatten(), *self.dense(math.prod(self.world.shape), self.features))
        return self._down(self.world.channels, (128, 256, 512, 1024) if self.world.size == 32 else (64, 128, 256))

    def specific_encoder(self) -> nn.Sequential:
        if not self.world.convolutional:
            return nn.Sequential(*self.dense(self.features, self.features), *self.head())
        if self.world.size == 32:
            return nn.Sequential(*self._to_features(1024), *self.head())
        return nn.Sequential(*self._down(self._wide(256), (512,)), *self._to_features(512), *self.head())

    def shared_decoder(self) -> nn.Sequential:
        if not self.world.convolutional:
            return self.dense(self.world.latent, self.features)
        return nn.Sequential(*self._to_map(self.world.latent, 256), *self._up()[: self._shared_decoder_layers])

    def specific_decoder(self) -> nn.Sequential:
        if self.world.convolutional:
            return nn.Sequential(*self._up()[self._shared_decoder_layers :])
        output = self.linear(self.features, math.prod(self.world.shape))
        return nn.Sequential(*self.dense(self.features, self.features), output, nn.Unflatten(-1, self.world.shape))

    def linear(self, inputs: int, outputs: int) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        self._start(layer)
        return layer

    def dense(self, *sizes: int) -> nn.Sequential:
        """Linear layers through `sizes`, each followed by tanh."""
        return nn.Sequential(*(layer for pair in pairwise(sizes) for layer in (self.linear(*pair), QuickTanh())))

    def start_at_mean(self, decoder: nn.Module, mean_image: Tensor) -> None:
        """Sets a decoder's last bias to give a task's mean image (in [0, 1]); its mean colour, if it has one a channel.

        A bias that is frozen, lazy or of another size stays as it is.
        """
        biases = [parameter for name, parameter in decoder.named_parameters() if name.endswith("bias")]
        if not biases or is_lazy(bias := biases[-1]) or not bias.requires_grad:
            return
        raw = (mean_image if bias.numel() == mean_image.numel() else mean_image.mean((1, 2))).logit(1e-3)
        if raw.numel() == bias.numel():
            bias.data.copy_((raw / 2 if self.pixels.low < 0 else raw).view_as(bias))

    @property
    def _shared_decoder_layers(self) -> int:
        return 4 if self.world.size == 32 else 6

    def _wide(self, channels: int) -> int:
        return max(1, round(channels * self._width))

    def _start(self, layer: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
        if self.world.convolutional:
            # A narrowed layer keeps the gain that N(0, 0.02^2) gives at full width.
            nn.init.normal_(layer.weight, std=0.02 / math.sqrt(self.world.width))
        else:
            nn.init.xavier_uniform_(layer.weight)
        assert layer.bias is not None
        nn.init.zeros_(layer.bias)
        return layer

    def _down(self, inputs: int, channels: Sequence[int]) -> nn.Sequential:
        layers = [self._start(nn.Conv2d(a, b, 3, 2, 1)) for a, b in pairwise([inputs, *map(self._wide, channels)])]
        return nn.Sequential(*(part for layer in layers for part in (layer, nn.LeakyReLU(0.2))))

    def _to_features(self, channels: int) -> nn.Sequential:
        # Above 128 one more halving keeps the map within 8x8, or the dense layer would outweigh all the others.
        halvings = self._down(self._wide(channels), [channels] * (self.world.size > 128))
        inputs = self._wide(channels) * math.ceil(self.world.size / (32 if halvings else 16)) ** 2
        return nn.Sequential(*halvings, nn.Flatten(), self.linear(inputs, self.features), nn.LeakyReLU(0.2))

    def _to_map(self, inputs: int, channels: int) -> nn.Sequential:
        side = math.ceil(self.world.size / self._magnification)
        shape = (self._wide(channels), side, side)
        return nn.Sequential(self.linear(inputs, math.prod(shape)), nn.ReLU(), nn.Unflatten(-1, shape))

    def _up(self, channels: Sequence[int] = DECODER_CHANNELS) -> list[nn.Module]:
        sizes = [self._wide(count) for count in (*channels, *self._extra_doublings)]
        layers: list[nn.Module] = []
        for index, (a, b) in enumerate(pairwise(sizes)):
            # A transposed convolution of stride 1 is a convolution with its kernel flipped.
            layer = SameSizeConv(a, b) if index in (1, 3) else DoublingConv(a, b, 3)
            layers += [self._start(layer), nn.ReLU(inplace=True)]
        layers.append(self._start(nn.Conv2d(sizes[-1], self.world.channels, 3, 1, 1)))
        return [*layers, Trim(self.world.size)] if self.world.size % self._magnification else layers


def widen(layer: nn.Module, inputs: int = 0, outputs: int = 0) -> None:
    """Appends inputs and outputs to a linear layer, with zero weights. For use in `grow`."""
    assert isinstance(layer, nn.Linear)
    with torch.no_grad():
        layer.weight = nn.Parameter(F.pad(layer.weight, (0, inputs, 0, outputs)), layer.weight.requires_grad)
        if layer.bias is not None:
            layer.bias = nn.Parameter(F.pad(layer.bias, (0, outputs)), layer.bias.requires_grad)
    layer.out_features, layer.in_features = layer.weight.shape
