"""The likelihood terms of DEGM Eq. 8 to 10."""

import torch
from torch import Tensor

from bench.method import Ability, Method
from bench.method.base import abilities_of


@torch.no_grad()
def likelihood_terms(method: Method, x: Tensor, samples: int) -> dict[str, Tensor]:
    """The negative ELBO (IWELBO, with more than one sample) and its KL term, for each image.

    A mixture pays for its choice of component in both. Empty for a model without latent variables.
    """
    if not {Ability.DENSITY, Ability.RATE} <= abilities_of(method):
        return {}
    chosen, components = method.choose(x), method.components()
    rate = method.rate(x, chosen)
    bound = method.log_shares()[chosen]
    for index, component in enumerate(components):
        rows = (chosen == index).nonzero()[:, 0]
        for block in rows.split(max(1, len(x) // samples)) if len(rows) else ():
            bound[block] += component.elbo(x[block]) if samples == 1 else component.iwelbo(x[block], samples)
    return {"nelbo": -bound, "kl": rate}
