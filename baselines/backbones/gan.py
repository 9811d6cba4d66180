"""The WGAN-GP of which D-TS makes its teacher."""

from torch import Tensor

from bench.method import NOISE_INPUTS, SHORT_RECIPE, Backbone, Batch, GanRecipe, GanSettings, Phase, TrainSet, World


class Gan(Backbone[GanSettings]):
    name = "gan"
    source = "Gulrajani et al., Improved Training of Wasserstein GANs, NeurIPS 2017"
    departures = (SHORT_RECIPE,)

    def __init__(self, settings: GanSettings, world: World) -> None:
        super().__init__(settings, world)
        self.generator, self.critic = self.networks.decoder(NOISE_INPUTS), self.networks.critic()
        self.recipe = GanRecipe(settings, world)

    @classmethod
    def version_in(cls, settings: GanSettings, world: World) -> int:
        return cls.version + settings.recipe_changes(world)

    def begin_task(self, train: TrainSet) -> None:
        if not self.tasks_done:
            self.networks.start_at_mean(self.generator, train.mean())
        self.recipe.begin(self.generator, self.critic)

    def end_task(self, train: TrainSet) -> None:
        self.recipe.end(self.generator)

    def critic_loss(self, batch: Batch) -> Tensor:
        return self.recipe.critic_loss(self.critic, batch.images, self.recipe.draw(self.generator, len(batch.images)))

    def loss(self, batch: Batch) -> Tensor:
        return self.recipe.generator_loss(self.critic, self.recipe.raw(self.generator, len(batch.images)))

    def phases(self) -> list[Phase]:
        return self.recipe.phases(self.critic, self.critic_loss, "generator", self.generator, self.loss)

    def sample(self, count: int) -> Tensor:
        return self.recipe.draw(self.recipe.teacher(self.generator), count)
