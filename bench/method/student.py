"""A VAE whose decoder also reads a code that grows with the teacher: the student of D-TS and LTS."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method.base import Method
from bench.method.component import GaussianComponent, Vae
from bench.method.gaussian import Gaussian, standard_log_density
from bench.method.networks import Networks, widen

HEAD_UNITS = 500
TEMPERATURE = 0.1
RATE_SAMPLES = 16


class CodedComponent(GaussianComponent):
    """The density of a VAE whose decoder reads z and a one-hot code, with the code fixed."""

    def __init__(self, vae: Vae, code: int, codes: int, prior_mean: float = 0.0) -> None:
        self.vae, self.pixels, self.device = vae, vae.pixels, vae.device
        self.latent = self.noise_size = vae.latent
        self.one_hot = torch.eye(codes, device=self.device)[code]
        self.prior_mean = prior_mean

    def encode(self, x: Tensor) -> Gaussian:
        return self.vae.encode(x)

    def decode(self, z: Tensor) -> Tensor:
        return self.vae.decode(torch.cat([z, self.one_hot.expand(len(z), -1)], 1))


class Student(nn.Module):
    """D-TS section 3.5. Expert j has the prior N(j, I); a head infers j from z and feeds it to the decoder."""

    def __init__(self, networks: Networks, conditional_prior: bool = True) -> None:
        super().__init__()
        latent = networks.world.latent
        self.decoder = networks.decoder(latent + 1)
        self.vae = Vae(networks, decoder=self.decoder)
        self.head = nn.Sequential(*networks.dense(latent, HEAD_UNITS), networks.linear(HEAD_UNITS, 1))
        self.spacing = float(conditional_prior)
        self.codes = 1

    def add_code(self) -> None:
        widen(self.decoder[0], inputs=1)
        widen(self.head[-1], outputs=1)
        self.codes += 1

    def loss(self, x: Tensor, codes: Tensor, capacity: Tensor | None = None, capacity_weight: float = 0) -> Tensor:
        """Eq. 10 and 13, with the head trained on the true index. With a `capacity`, Eq. 17."""
        posterior = self.vae.encode(x)
        z = posterior.draw(torch.randn_like(posterior.mean))
        logits = self.head(z).float()
        raw = self.decoder(torch.cat([z, F.gumbel_softmax(logits, TEMPERATURE)], 1))
        kl = posterior.kl(self.spacing * codes[:, None]).mean()
        penalty = kl if capacity is None else capacity_weight * (kl - capacity).abs()
        return penalty - self.vae.pixels.log_prob(raw, x).mean() + F.cross_entropy(logits, codes)

    def components(self) -> Sequence[CodedComponent]:
        return [CodedComponent(self.vae, code, self.codes, self.spacing * code) for code in range(self.codes)]

    def choose(self, x: Tensor) -> Tensor:
        return self.head(self.vae.encode(x).mean).argmax(1)

    def decode(self, z: Tensor, codes: Tensor | None = None) -> Tensor:
        """Raw pixel outputs, under the head's choice of code unless one is given."""
        codes = self.head(z).argmax(1) if codes is None else codes
        return self.decoder(torch.cat([z, F.one_hot(codes, self.codes)], 1))

    def elbo(self, x: Tensor) -> Tensor:
        """Under the expert that the head infers."""
        posterior = self.vae.encode(x)
        codes = self.head(posterior.mean).argmax(1)
        raw = self.decode(posterior.draw(torch.randn_like(posterior.mean)), codes)
        return self.vae.pixels.log_prob(raw, x) - posterior.kl(self.spacing * codes[:, None])

    def rate(self, x: Tensor, chosen: Tensor) -> Tensor:
        """KL to the mixture of all experts' priors: exact to the chosen one's, plus a sampled correction."""
        posterior = self.vae.encode(x)
        z = posterior.draw(self.vae.noise(x, RATE_SAMPLES))
        own = self.spacing * chosen[:, None]
        each = torch.stack([standard_log_density(z - self.spacing * code) for code in range(self.codes)])
        mixture = each.logsumexp(0) - math.log(self.codes)
        return posterior.kl(own) + (standard_log_density(z - own) - mixture).mean(0)


class TeacherStudent(Method):
    """A method of which only a `Student` is evaluated."""

    student: Student

    def components(self) -> Sequence[CodedComponent]:
        return self.student.components()

    def choose(self, x: Tensor) -> Tensor:
        return self.student.choose(x)

    def rate(self, x: Tensor, chosen: Tensor | None = None) -> Tensor:
        return self.student.rate(x, self.choose(x) if chosen is None else chosen)

    def deployed(self) -> nn.Module:
        return self.student
