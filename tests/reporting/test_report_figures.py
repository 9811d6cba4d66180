import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic_runs import HOSTILE, TASKS, make, sampler, save, with_history, with_samples

from bench.evaluation.grids import save_grid, save_strip
from bench.records import Decision
from bench.records.curves import CURVES_FILE, LossCurves
from bench.reporting import figures
from bench.reporting.figures import bound_curves
from bench.reporting.figures.comparison import paper_figures
from bench.reporting.figures.decisions import expansion_scores, node_graph
from bench.reporting.figures.samples import final_grid, read_grid
from bench.reporting.runs import entries, find_runs, load_records, rankings
from bench.reporting.selection import Selection


def drawn(folder, *records, renames=()):
    runs = find_runs(save(folder, *records))
    [ranking] = Selection(renames=renames).apply(rankings(record for _, record in runs))
    found = paper_figures(ranking, {record.run: place for place, record in runs}, 3.25)
    return {(kind, name): figure for kind, name, figure in found}


def lines(figure):
    labels = [text.get_text() for text in figure.legends[0].texts]
    return dict(zip(labels, (dict(line.get_xydata().tolist()) for line in figure.axes[0].lines), strict=True))


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.fixture(scope="module")
def of_samples(tmp_path_factory):
    outside = with_samples(make("theirs", metrics=(), outside=True), 70, stages=[1, 3])
    records = [sampler(seed=0, fid=40), sampler(seed=1, fid=50), sampler("joint", fid=10, ceiling=True), outside]
    return drawn(tmp_path_factory.mktemp("runs"), *records)


def test_a_curve_is_the_mean_over_seeds_beside_the_ceiling_and_real_images(of_samples):
    assert lines(of_samples["curve", "fid"]) == {
        "flow": {after: 45 + after for after in range(1, 6)},
        "joint (ceiling)": {5: 15},
        "theirs (outside samples)": {1: 71, 3: 73},
        "real images": {after: after for after in range(1, 6)},
    }
    assert ("curve", "sample_forgetting") not in of_samples


def test_each_extractor_has_its_own_curve(tmp_path):
    found = drawn(tmp_path, with_samples(sampler(fid=40), 7, "pixels"))
    assert lines(found["curve", "fid (1000, resnet-64)"])["flow"][2] == 42
    assert lines(found["curve", "fid (1000, pixels)"])["flow"][2] == 9


def test_coverage_stands_in_for_a_missing_matrix(of_samples):
    shades = of_samples["forgetting", "flow"].axes[0].images[0].get_array()
    assert shades[-1].tolist() == pytest.approx([0.5, 0.6, 0.7, 0.8, 0.9]) and shades[0].count() == 1


def test_rows_of_samples_are_labelled_with_the_task_just_learned(of_samples):
    def stages(axes):
        return [int(shade) // 20 for shade in axes.images[0].get_array()[10::30, 10, 0]]

    [own] = of_samples["samples", "theirs (outside samples)"].axes
    assert texts(own.get_yticklabels()) == [TASKS[0], TASKS[2]] and stages(own) == [1, 3]
    flow, joint, _ = of_samples["samples", ""].axes
    assert texts(flow.get_yticklabels()) == TASKS and stages(flow) == [1, 2, 3, 4, 5]
    assert joint.get_title() == "joint (ceiling)" and stages(joint) == [255 // 20] * 4 + [5]
    assert "paper budget" in " ".join(of_samples["samples", ""].get_suptitle().split())


def test_a_strip_is_cut_back_into_the_images_that_were_saved(tmp_path):
    images = torch.randint(256, (20, 3, 17, 17), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    save_strip(tmp_path, 1, images)
    assert np.array_equal(read_grid(tmp_path / "samples" / "after-1.png")[0], images.permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("name", "rows", "world", "labels"),
    [
        ("samples", 2, {}, ["expert 1", "expert 2"]),
        ("samples", 3, {"classes": 3}, ["class 0", "class 1", "class 2"]),
        ("reconstructions", 4, {}, ["a", "its copies", "b", "its copies"]),
    ],
)
def test_a_final_grid_says_what_its_rows_are(tmp_path, name, rows, world, labels):
    record, path = make(tasks=["a", "b", "a"], world={"size": 8, **world}), tmp_path / f"{name}.png"
    save_grid(path, list(torch.zeros(rows, 12, 1, 8, 8, dtype=torch.uint8)))
    assert texts(final_grid(entries([record])[0], record, path, 4).axes[0].get_yticklabels()) == labels


def test_a_grid_of_format_1_keeps_its_last_row_and_column(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 12, 8, 8), dtype=np.uint8)
    framed = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    Image.fromarray(framed.swapaxes(1, 2).reshape(30, 120)).save(tmp_path / "samples.png")
    assert np.array_equal(read_grid(tmp_path / "samples.png", 8)[..., 0], images)


def test_no_label_is_cut_off(of_samples, tmp_path):
    mfi = Path(__file__).parents[2] / "results" / "mfi"
    records = load_records(mfi) if mfi.is_dir() else [with_history(make())]
    bounds = list(filter(None, map(bound_curves, records)))
    for figure in [*bounds, of_samples["curve", "fid"], of_samples["forgetting", "flow"], of_samples["samples", ""]]:
        [png, _] = figures.save(figure, tmp_path / "figure")
        pixels = np.asarray(Image.open(png).convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255


def test_a_matrix_gives_the_heat_map_and_the_curve_of_the_tasks_learned(tmp_path):
    first, second = (with_history(make(seed=seed)) for seed in (0, 1))
    found = drawn(tmp_path, first, second)
    corner = (first.matrix.rows[5][TASKS[0]] + second.matrix.rows[5][TASKS[0]]) / 2
    assert texts(found["forgetting", "degm"].axes[0].texts)[20] == f"{corner:.2f}"
    learned = [record.matrix.rows[2][task] for record in (first, second) for task in TASKS[:2]]
    assert lines(found["curve", "ll"])["degm"][2] == pytest.approx(np.mean(learned))


def test_a_task_that_improves_is_not_shaded_as_forgotten(tmp_path):
    record = with_history(make())
    for after, value in enumerate([-230, -220, -225, -210, -214], 1):
        record.matrix.rows[after][TASKS[0]] = value
    assert drawn(tmp_path, record)["forgetting", "degm"].axes[0].images[0].get_array()[:, 0].tolist() == [0, 0, 5, 0, 4]


def test_one_collapse_does_not_flatten_the_other_heat_maps(tmp_path):
    collapsed = with_history(make("finetune"))
    collapsed.matrix.rows[5][TASKS[0]] = -5000
    found = drawn(tmp_path, with_history(make()), collapsed)
    mild, severe = (found["forgetting", name].axes[0].images[0] for name in ("degm", "finetune"))
    assert mild.norm(mild.get_array().max()) > 0.25 and mild.norm(100) == severe.norm(100) and mild.colorbar


@pytest.mark.parametrize(("neighbours", "costs"), [(0, ["parameters", "train_seconds"]), (3, ["parameters"])])
def test_times_that_do_not_compare_are_not_plotted(tmp_path, neighbours, costs):
    figure = drawn(tmp_path, make("a"), make("b", execution={"neighbours": neighbours}))["cost", ""]
    assert [axes.get_xlabel() for axes in figure.axes] == costs


def test_bounds_and_decisions_show_the_recorded_values():
    record = with_history(make())
    terms = bound_curves([record, make("none")]).axes[0]
    assert terms.lines[0].get_xydata()[[0, -1]].ravel() == pytest.approx([0.25, 0.1125, 5, 0.35])
    assert len({(line.get_marker(), line.get_linestyle()) for line in terms.lines[:5]}) == 5
    assert list(expansion_scores(record).axes[0].lines[1].get_ydata()) == [65, 52, 50]
    edges = [tuple(line.get_xdata()) for line in node_graph(record).axes[0].lines if len(line.get_xdata()) > 1]
    assert edges == [(1, 3), (2, 3), (1, 5), (2, 5), (4, 5)]


def test_a_run_with_nothing_to_draw_has_no_figure(cli, tmp_path):
    record = make(decisions=[Decision(task=2, plan={"action": "mine", "scores": {"a": 1}})])
    assert [draw(record) for draw in (bound_curves, expansion_scores, node_graph)] == [None] * 3
    status, _, err = cli("figures", save(tmp_path, record), "--out", tmp_path / "figures")
    assert status == 2 and "Nothing to draw" in err


def test_scores_and_tasks_take_the_users_names(tmp_path):
    found = drawn(tmp_path, sampler("a"), sampler("b"), renames=["fid=FID", f"{TASKS[0]}=tops", "real images=Data"])
    assert found["curve", "fid"].axes[0].get_ylabel() == "FID ↓" and "Data" in lines(found["curve", "fid"])
    for key in [("samples", ""), ("samples", "a"), ("forgetting", "a")]:
        assert texts(found[key].axes[0].get_yticklabels()) == ["tops", *TASKS[1:]]


def test_each_phase_and_term_has_a_panel_that_breaks_between_tasks(cli, tmp_path):
    runs, curves, steps = save(tmp_path / "runs", make()), LossCurves(), np.array([1, 2])
    for task in (1, 2):
        curves.add(task, 2 * task - 2, [("vae", None, steps, 5.0 * task - steps), ("vae", "$kl", steps, steps / 4)])
    ((folder, _),) = find_runs(runs)
    (folder / CURVES_FILE).write_text(curves.model_dump_json())
    whole, term = drawn(runs)["losses", "degm"].axes
    assert (whole.get_title(), term.get_title()) == ("vae", "vae: $kl")
    assert [line.get_xydata().tolist() for line in whole.lines] == [[[1, 4], [2, 3]], [[3, 9], [4, 8]]]
    assert term.lines[1].get_ydata().tolist() == [0.25, 0.5]
    assert cli("report", runs, "--out", tmp_path / "site")[0] == 0
    assert "Training losses" in next((tmp_path / "site").glob("s-f*.html")).read_text()
    (folder / CURVES_FILE).write_text("{")
    status, _, err = cli("figures", runs, "--out", tmp_path / "out")
    assert status == 2 and "curves.json is damaged" in err


def test_the_command_writes_the_chosen_methods_at_column_width(cli, tmp_path):
    runs, out = save(tmp_path / "runs", sampler("a"), sampler("b"), sampler("c")), tmp_path / "out"
    name = "../" + HOSTILE.removesuffix("中")
    assert cli("figures", runs, "--out", out, "--methods", "b", "--rename", f"b={name}")[0] == 0
    stems = ["curve-coverage", "curve-fid", "forgetting-a_b-i-x", "samples-a_b-i-x"]
    assert sorted(path.name for path in out.iterdir()) == [f"s-f-paper-{s}.{x}" for s in stems for x in ("pdf", "png")]
    assert {re.search(rb"MediaBox \[ 0 0 (\S+)", path.read_bytes())[1] for path in out.glob("*.pdf")} == {b"234"}
    status, _, err = cli("figures", runs, "--out", out, "--methods", "a,bb")
    assert status == 2 and "Did you mean 'b'" in err
