import pytest
import torch
from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_features_to_statistics, fid_statistics_to_metric

from bench.errors import BadInput
from bench.metrics import Comparison, Reference, frechet_distance


def features(count, width, seed):
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.randn(width, width, generator=generator) * torch.logspace(0, -2, width)
    return (torch.randn(count, width, generator=generator) @ mixing.T).relu()


def torch_fidelity(a, b):
    return fid_statistics_to_metric(fid_features_to_statistics(a), fid_features_to_statistics(b), False)[KEY_METRIC_FID]


@pytest.mark.parametrize("dead", [0, 5])
@pytest.mark.parametrize(("n", "m"), [(2, 2), (10, 30), (64, 64), (65, 64), (20, 300), (300, 20), (5000, 200)])
def test_matches_torch_fidelity(n, m, dead):
    a, b = features(n, 64, 0), features(m, 64, 1)
    a[:, :dead] = 0
    assert frechet_distance(a, b) == pytest.approx(torch_fidelity(a, b), rel=1e-5)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_reference_serves_sets_of_any_size_with_repeated_features_and_a_large_offset(repeats):
    def drawn(count, seed):
        return features(count, 20, seed).repeat(1, repeats) + 1000

    real = drawn(700, 0)
    reference = Reference(real)
    for count in (600, 10, 100):
        fake = drawn(count, 1)
        assert Comparison(reference, fake).fid == pytest.approx(torch_fidelity(real.double(), fake.double()), rel=1e-5)


@pytest.mark.parametrize("count", [10, 200])
def test_closed_form_for_a_shifted_and_scaled_copy(count):
    a = features(count, 32, 0).double()
    b = 3 * (a - a.mean(0)) + a.mean(0) + 0.5
    assert frechet_distance(a, b) == pytest.approx(32 * 0.5**2 + (3 - 1) ** 2 * a.var(0).sum().item(), rel=1e-6)


@pytest.mark.parametrize("count", [2, 10, 200])
def test_identical_sets_and_identical_images_give_zero(count):
    a = features(count, 32, 0).double()
    before = a.clone()
    assert 0 <= frechet_distance(a, a) < 1e-6
    assert torch.equal(a, before)
    same = a[:1].expand(count, -1)
    assert 0 <= frechet_distance(same, same) < 1e-6
    assert frechet_distance(same, same + 1) == pytest.approx(32)


def test_few_samples_never_need_a_matrix_of_the_features_width():
    a = torch.zeros(3, 1_000_000)
    assert frechet_distance(a, a + 1) == pytest.approx(1_000_000)


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (torch.ones(1, 4), "at least 2"),
        (torch.ones(5, 3), "one extractor"),
        (torch.ones(5, 1, 2, 2), "n x d"),
        (torch.ones(5, 4).numpy(), "floating-point tensor"),
        (torch.ones(5, 4, device="meta"), "same device"),
        (torch.full((5, 4), torch.nan), "NaN"),
    ],
)
def test_bad_features_are_refused(b, message):
    with pytest.raises(BadInput, match=message):
        frechet_distance(torch.ones(5, 4), b)
