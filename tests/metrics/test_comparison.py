import numpy as np
import pytest
import torch
from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric
from torch_fidelity.metric_prc import calculate_precision_recall_full

from bench.errors import BadInput
from bench.metrics import Comparison, Reference, frechet_distance, gram, kernel_distance, neighbour_scores

SCORES = ("fid", "kid", "precision", "recall", "density", "coverage")
COUNTS = [(200, 200), (150, 65), (20, 130), (12, 9)]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(gram, "tile_side", lambda device: 64)


def sets(n, m, offset=0.0, shift=0.2):
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(48, 48, generator=generator) * torch.logspace(0, -2, 48)
    real, fake = (torch.randn(count, 48, generator=generator) @ mixing.T for count in (n, m))
    return real.relu() + offset, (fake + shift).relu() + offset


def plain_kid(a, b):
    a, b = a.double().numpy(), b.double().numpy()
    aa, bb, ab = ((x @ y.T / a.shape[1] + 1) ** 3 for x, y in ((a, a), (b, b), (a, b)))
    return aa[~np.eye(len(a), dtype=bool)].mean() + bb[~np.eye(len(b), dtype=bool)].mean() - 2 * ab.mean()


def distances(a, b):
    return (a.double()[:, None] - b.double()).norm(dim=2)


@pytest.mark.parametrize("count", [2, 20, 200])
def test_kid_matches_torch_fidelity_with_one_subset(count):
    a, b = sets(count, count)
    expected = kid_features_to_metric(a.double(), b.double(), kid_subsets=1, kid_subset_size=count, verbose=False)
    assert kernel_distance(a, b) == pytest.approx(expected[KEY_METRIC_KID_MEAN], rel=1e-5)


@pytest.mark.parametrize(("offset", "shift"), [(0, 0), (0, 0.2), (1000, 0), (1000, 5)])
@pytest.mark.parametrize(("n", "m"), [*COUNTS, (2, 3)])
def test_kid_matches_the_formula(n, m, offset, shift):
    a, b = sets(n, m, offset, shift)
    b[-1] = b[0] = a[0]
    assert kernel_distance(a, b) == pytest.approx(plain_kid(a, b), rel=1e-4)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("k", [1, 5, 7])
@pytest.mark.parametrize(("n", "m"), COUNTS)
def test_neighbour_scores_match_prdc(n, m, k, offset):
    prdc = pytest.importorskip("prdc", reason="needs prdc, from the dev extra")
    real, fake = sets(n, m, offset)
    expected = prdc.compute_prdc(real.double().numpy(), fake.double().numpy(), k)
    assert neighbour_scores(real, fake, k) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("n", "m"), COUNTS)
def test_a_comparison_has_each_score_at_its_own_k(n, m):
    real, fake = sets(n, m)
    found, at_five = Comparison(Reference(real), fake), neighbour_scores(real, fake)
    assert (found.precision, found.recall) == pytest.approx(calculate_precision_recall_full(fake, real, 3))
    assert (found.density, found.coverage) == (at_five["density"], at_five["coverage"])
    assert found.fid == frechet_distance(real, fake)
    assert torch.equal(found.nearest, distances(fake, real).argmin(1))
    assert torch.equal(found.covered, distances(real, fake).amin(1) < distances(real, real).kthvalue(6).values)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("repeats", [1, 2, 8])
def test_exact_duplicates_tie_as_in_exact_arithmetic(repeats, offset):
    real, fake = sets(150, 70, offset)
    real[: 10 * repeats] = real[:10].repeat(repeats, 1)
    fake = torch.cat([fake[:5].repeat(repeats, 1), real[::2], fake])
    between = distances(real, fake)
    real_radii, fake_radii = (distances(x, x).kthvalue(6).values for x in (real, fake))
    assert neighbour_scores(real, fake) == pytest.approx(
        {
            "precision": (between <= real_radii[:, None]).any(0).double().mean().item(),
            "recall": (between <= fake_radii).any(1).double().mean().item(),
            "density": (between < real_radii[:, None]).sum().item() / (5 * len(fake)),
            "coverage": (between < real_radii[:, None]).any(1).double().mean().item(),
        }
    )


def test_a_set_scores_one_against_itself():
    real, _ = sets(200, 2)
    assert neighbour_scores(real, real.flip(0)) == {"precision": 1, "recall": 1, "density": 1, "coverage": 1}


def test_a_reference_is_computed_once_and_no_product_exceeds_a_tile(monkeypatch):
    shapes, multiply = [], gram.inner_products
    monkeypatch.setattr(gram, "inner_products", lambda a, b: shapes.append((len(a), len(b))) or multiply(a, b))
    real, fake = sets(192, 128)
    reference = Reference(real)
    first, second = Comparison(reference, fake), Comparison(reference, fake)
    assert first.fid > 0 and not shapes
    scores = [getattr(first, name) for name in SCORES]
    assert len(shapes) == 6 + 3 + 6
    assert [getattr(second, name) for name in SCORES] == scores
    assert shapes == [(64, 64)] * (15 + 3 + 6)


@pytest.mark.parametrize("setting", ["autocast", "bfloat16 products", "float64", "gradients", "columns first"])
def test_the_callers_settings_change_no_score(setting, request):
    def scores(real, fake):
        comparison = Comparison(Reference(real), fake)
        return [getattr(comparison, name) for name in SCORES]

    real, fake = sets(150, 100)
    expected = scores(real, fake)
    if setting == "bfloat16 products":
        request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    real = {"float64": real.double(), "columns first": real.T.contiguous().T}.get(setting, real)
    with torch.autocast("cpu", enabled=setting == "autocast"):
        assert scores(real, fake.requires_grad_(setting == "gradients")) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("score", "n", "m", "message"),
    [
        ("precision", 3, 9, "at least 4 real"),
        ("recall", 9, 3, "at least 4 generated"),
        ("density", 5, 9, "at least 6 real"),
        ("coverage", 5, 9, "at least 6 real"),
    ],
)
def test_too_few_rows_for_k_are_refused_and_one_more_is_enough(score, n, m, message):
    real, fake = sets(n + 1, m + 1)
    with pytest.raises(BadInput, match=message):
        getattr(Comparison(Reference(real[:n]), fake[:m]), score)
    assert 0 < getattr(Comparison(Reference(real), fake), score) <= 1.2


@pytest.mark.parametrize("score", [kernel_distance, neighbour_scores])
@pytest.mark.parametrize(
    ("fake", "message"),
    [
        (torch.ones(9, 3), "one extractor"),
        (torch.ones(1, 4), "at least 2"),
        (torch.ones(9, 4).fill_diagonal_(torch.nan), "NaN"),
        (torch.ones(9, 4).fill_diagonal_(-torch.inf), "infinite"),
        (torch.full((9, 4), 1e30), "too large"),
        (np.ones((9, 4)), "floating-point tensor"),
    ],
)
def test_bad_features_are_refused(score, fake, message):
    with pytest.raises(BadInput, match=message):
        score(torch.ones(9, 4), fake)


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_a_bad_k_is_refused(k):
    with pytest.raises(BadInput, match="whole number"):
        neighbour_scores(*sets(9, 9), k)
