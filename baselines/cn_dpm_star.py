"""CN-DPM*, as the DEGM paper tabulates it: one pair of specific halves a task, on shared halves frozen after task 1."""

from typing import Any, ClassVar

from pydantic import PositiveFloat

from bench.method import Branch, SharedTrunk, Vae, VaeSettings, World


class StarSettings(VaeSettings):
    lateral: bool = False
    """Add each earlier component's outputs, through a learned gate."""
    scale: PositiveFloat = 1
    """Multiplies the networks' width."""


class CnDpmStar(SharedTrunk[StarSettings]):
    name = "cn-dpm-star"
    source = "Ye and Bors, AAAI 2022, after Lee et al., ICLR 2020"
    departures = ("Each new component's encoder half is used; the released scripts never call it.",)
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "cn-dpm-star-iwelbo-50": {"importance_samples": 50},
        "cn-dpm-star-1": {"lateral": True},
        "cn-dpm-star-2": {"scale": 1.5},
    }

    def __init__(self, settings: StarSettings, world: World) -> None:
        super().__init__(settings, world, settings.scale)

    def make_branch(self) -> Vae:
        return Branch(self.networks, self.trunk, self.members() if self.settings.lateral else ())
