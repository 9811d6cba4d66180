"""What a method is told about its job."""

from pydantic import BaseModel, ConfigDict


class World(BaseModel):
    """The images' form and the budget. It names no dataset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int = 28
    channels: int = 1
    binary: bool = True
    pixel_range: tuple[float, float] = (0, 1)
    variance: float = 0.5
    """Of the Gaussian pixel likelihood, on continuous images."""
    classes: int | None = None
    """Set on a supervised sequence."""

    latent: int = 100
    hidden: int = 200
    """Units a layer in the dense networks."""
    width: float = 1
    """Multiplies the channels of the convolutional networks."""

    epochs: int = 1
    batch_size: int = 64
    learning_rate: float = 1e-4
    elbo_samples: int = 1
    replay_scale: float = 1
    """Below 1 where the budget cuts tasks down: replay sets of a fixed size shrink by this factor."""
    thresholds: dict[str, float] = {}
    """Above which a task counts as new: those that this method reads."""
    kds_images: int = 1000
    """Images a side in a test of whether a task is new."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    @property
    def convolutional(self) -> bool:
        return self.size >= 32

    def scaled(self, count: int) -> int:
        """The size under this budget of a replay set that holds `count` images under the paper's."""
        return max(1, round(count * self.replay_scale))
