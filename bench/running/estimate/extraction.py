"""What each feature extractor costs. It is stated here, so that an estimate needs no weights."""

from typing import NamedTuple

from bench.running.estimate.counting import Count, Term, count_of


class Extraction(NamedTuple):
    operations: float
    """Floating-point, for one image."""
    features: int
    weight_bytes: float

    @property
    def an_image(self) -> Count:
        return count_of(Term.CONVOLVED, self.operations)


EXTRACTORS = {
    "inception-fid": Extraction(11.4e9, 2048, 96e6),
    "inception-tv": Extraction(11.4e9, 2048, 109e6),
    "dinov2": Extraction(162e9, 1024, 1217e6),
    "dinov2-small": Extraction(12.2e9, 384, 88e6),
    "resnet-64": Extraction(0.3e9, 512, 47e6),
    "pixels": Extraction(0, 192, 0),
}
