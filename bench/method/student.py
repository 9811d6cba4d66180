"""A VAE whose decoder also reads a code that grows with the teacher: the student of D-TS and LTS."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.method.base import Method, S
from bench.method.component import RATE_SAMPLES, GaussianComponent, Vae, log_mean_exp
from bench.networks.gaussian import Gaussian, standard_log_density
from bench.networks.papers import Networks, widen

HEAD_UNITS = 500
TEMPERATURE = 0.1


class CodedComponent(GaussianComponent):
    """The density of a VAE whose decoder reads z and a one-hot code (or a list: several), with the code fixed."""

    def __init__(self, vae: Vae, code: int | list[int], codes: int, prior_mean: float = 0.0) -> None:
        self.vae, self.pixels, self.device = vae, vae.pixels, vae.device
        self.latent = self.noise_size = vae.latent
        self.one_hot = torch.eye(codes, device=self.device)[code].view(-1, codes).sum(0)
        self.prior_mean = prior_mean

    def encode(self, x: Tensor) -> Gaussian:
        return self.vae.encode(x)

    def decode(self, z: Tensor) -> Tensor:
        return self.vae.decode(torch.cat([z, self.one_hot.expand(len(z), -1)], 1))


class Student(nn.Module):
    """D-TS section 3.5. Expert j has the prior N(j, I); a head infers j from z and feeds it to the decoder."""

    def __init__(self, networks: Networks, conditional_prior: bool = True, classes: int = 0) -> None:
        super().__init__()
        latent = networks.world.latent
        self.decoder = networks.decoder(latent + classes + 1)
        self.vae = Vae(networks, decoder=self.decoder)
        self.head = nn.Sequential(*networks.dense(latent, HEAD_UNITS), networks.linear(HEAD_UNITS, 1))
        self.spacing = float(conditional_prior)
        self.codes = 1

    def add_code(self) -> None:
        widen(self.decoder[0], inputs=1)
        widen(self.head[-1], outputs=1)
        self.codes += 1

    def with_class(self, z: Tensor, x: Tensor, sampled: bool) -> tuple[Tensor, Tensor | float]:
        """What the decoder reads before the code, and the nats that it costs beyond z's."""
        return z, 0.0

    def loss(self, x: Tensor, codes: Tensor, capacity: Tensor | None = None, capacity_weight: float = 0) -> Tensor:
        """Eq. 10 and 13, with the head trained on the true index. With a `capacity`, Eq. 17."""
        posterior = self.vae.encode(x)
        z = posterior.draw(torch.randn_like(posterior.mean))
        logits = self.head(z).float()
        inputs, class_cost = self.with_class(z, x, sampled=True)
        raw = self.decoder(torch.cat([inputs, F.gumbel_softmax(logits, TEMPERATURE)], 1))
        kl = posterior.kl(self.spacing * codes[:, None]).mean()
        penalty = kl if capacity is None else capacity_weight * (kl - capacity).abs()
        return penalty - (self.vae.pixels.log_prob(raw, x) - class_cost).mean() + F.cross_entropy(logits, codes)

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
        inputs, class_cost = self.with_class(posterior.draw(torch.randn_like(posterior.mean)), x, sampled=False)
        raw = self.decode(inputs, codes)
        return self.vae.pixels.log_prob(raw, x) - posterior.kl(self.spacing * codes[:, None]) - class_cost

    def rate(self, x: Tensor, chosen: Tensor) -> Tensor:
        """KL to the mixture of all experts' priors: exact to the chosen one's, plus a sampled correction."""
        posterior = self.vae.encode(x)
        z = posterior.draw(self.vae.noise(x, RATE_SAMPLES))
        own = self.spacing * chosen[:, None]
        each = torch.stack([standard_log_density(z - self.spacing * code) for code in range(self.codes)])
        return posterior.kl(own) + (standard_log_density(z - own) - log_mean_exp(each)).mean(0)


class LabelledStudent(Student):
    """D-TS Eq. 16: the decoder also reads a class, which a classifier infers. A component is a code and a class."""

    def __init__(self, networks: Networks, conditional_prior: bool, classes: int) -> None:
        super().__init__(networks, conditional_prior, classes)
        self.classifier, self.classes = networks.classifier(), classes

    def with_class(self, z: Tensor, x: Tensor, sampled: bool) -> tuple[Tensor, Tensor | float]:
        log_q = self.classifier(x).float().log_softmax(1)
        if not sampled:
            return torch.cat([z, F.one_hot(log_q.argmax(1), self.classes)], 1), math.log(self.classes)
        kl = (log_q.exp() * log_q).sum(1) + math.log(self.classes)
        return torch.cat([z, F.gumbel_softmax(log_q, TEMPERATURE)], 1), kl

    def components(self) -> Sequence[CodedComponent]:
        return [
            CodedComponent(self.vae, [y, self.classes + code], self.classes + self.codes, self.spacing * code)
            for code in range(self.codes)
            for y in range(self.classes)
        ]

    def choose(self, x: Tensor) -> Tensor:
        return super().choose(x) * self.classes + self.classifier(x).argmax(1)

    def rate(self, x: Tensor, chosen: Tensor) -> Tensor:
        return super().rate(x, chosen // self.classes) + math.log(self.classes)


class TeacherStudent(Method[S]):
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
