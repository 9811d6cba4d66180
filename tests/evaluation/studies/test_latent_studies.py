import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.data import Images, TaskData
from bench.errors import BadInput
from bench.evaluation.studies.figures import projection, traverse
from bench.evaluation.studies.interpolation import measure_interpolation
from bench.method import Gaussian, OneClassifier, OneVae, Settings, Vae, VaeSettings, World
from bench.records import read_record
from bench.running.folders import lock

WORLD = World(size=2, binary=False, latent=4)
RECORD = SimpleNamespace(seed=0, sequence="flat", tasks=range(6))


class Copying(nn.Module):
    def forward(self, x):
        return Gaussian(x.flatten(1), torch.full_like(x.flatten(1), -30))


class Perfect(OneVae):
    """The latent is the image, so an interpolation is a blend of pixels."""

    name = "perfect"

    def make_vae(self):
        self.networks.pixels.mean = lambda raw: raw
        return Vae(self.networks, Copying(), nn.Unflatten(1, WORLD.shape))


def flat(name, level, paper_range=(0, 1)):
    images = Images(np.full((130, 1, 2, 2), level, np.uint8))
    return TaskData(name, images, images, "", paper_range)


def test_the_error_is_summed_over_the_image_in_the_targets_range_for_the_pairs_of_table_3():
    tasks = [flat("a", 0), flat("b", 255, (-1, 1)), flat("c", 0), flat("d", 51), flat("e", 0), flat("f", 255)]
    rows = measure_interpolation(Perfect(VaeSettings(), WORLD), tasks, RECORD)
    expected = {"a>b": 4 * 0.4**2, "b>a": 4 * 0.2**2, "c>d": 4 * 0.04**2, "d>c": 4 * 0.04**2}
    expected["mean"] = sum(expected.values()) / 4
    assert {row.task: row.value for row in rows} == pytest.approx(expected, rel=1e-4)


def test_one_task_or_no_latent_is_refused():
    with pytest.raises(BadInput, match="two tasks"):
        measure_interpolation(Perfect(VaeSettings(), WORLD), [flat("a", 0)], RECORD)
    classifier = OneClassifier(Settings(), World(size=2, classes=2, width=1 / 16))
    classifier.name = "plain"
    with pytest.raises(BadInput, match="no Gaussian latent"):
        measure_interpolation(classifier, [flat("a", 0), flat("b", 1)], RECORD)


def test_a_traversal_moves_the_liveliest_coordinate_alone_across_the_prior():
    vae = Perfect(VaeSettings(), WORLD).vae
    vae.prior_mean = 2
    images = torch.arange(3.0).view(3, 1, 1, 1) * torch.tensor([[1, 2], [9, 3]]) + 0.5
    coordinates, rows = traverse(vae, images)
    assert coordinates == [2, 3, 1, 0]
    torch.testing.assert_close(rows[0, :, 0, 1, 0], torch.linspace(-1, 5, 11))
    assert (rows[0].flatten(1)[:, [0, 1, 3]] == 0.5).all()


def test_the_projection_places_each_task_at_its_average_coordinate():
    figure = projection(Perfect(VaeSettings(), WORLD), [flat("a", 0), flat("$b", 51)], "title")
    assert [dots.get_offsets()[:, 0].mean() for dots in figure.axes[0].collections] == pytest.approx([0, 0.2])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("studies")
    bench.run("demo", "d-ts-nll,degm-2", budget="smoke", device="cpu", data_dir=root / "data", out=root / "runs")
    return root / "runs"


@pytest.fixture
def study(cli):
    return lambda *words: cli("study", *words, "--device", "cpu")


def test_the_command_records_what_a_run_measures_on_request(study, runs, tmp_path):
    shutil.copytree(runs, tmp_path, dirs_exist_ok=True)
    (folder,) = tmp_path.glob("*d-ts-nll*")
    before = read_record(folder).measurements
    result = study("interpolation", tmp_path, "--method", "d-ts-nll")
    assert result.exit_code == 0 and "trousers>shoes" in result.stdout and "smoke budget" in result.stdout
    after = read_record(folder).measurements
    assert after[: len(before)] == before and (folder / "interpolation.png").exists()
    options = {"budget": "smoke", "device": "cpu", "data_dir": runs.parent / "data", "out": runs}
    (asked,) = bench.run("demo", "d-ts-nll", set={"metrics": "interpolation_mse"}, **options)
    assert [row for row in asked.measurements if row.metric == "interpolation_mse"] == after[len(before) :]
    assert [row.task for row in after[len(before) :]] == ["trousers>shoes", "shoes>trousers", "mean"]


@pytest.mark.parametrize(("kind", "method"), [("traversal", "degm-2"), ("projection", "d-ts-nll")])
def test_a_figure_goes_where_it_is_asked_to(study, runs, tmp_path, kind, method):
    result = study(kind, runs, "--method", method, "--out", tmp_path)
    assert result.stdout.splitlines() == [str(path) for path in sorted(tmp_path.iterdir(), reverse=True)]
    assert {path.suffix for path in tmp_path.iterdir()} == {".png", ".pdf"}


def test_an_unclear_choice_a_busy_run_and_separate_latent_spaces_are_refused(study, runs):
    (folder,) = runs.glob("*degm-2*")
    with lock(folder):
        busy = study("interpolation", folder)
    refusals = {
        "2 runs": study("traversal", runs),
        "Another process": busy,
        "share no latent space": study("projection", folder),
    }
    for reason, result in refusals.items():
        assert result.exit_code == 2 and reason in result.stderr
