import csv
from pathlib import Path

import pytest
from synthetic_runs import make

from bench.records import Measurement
from bench.reporting import published
from bench.reporting.formats import write
from bench.reporting.missing import MissingRuns, Target, missing
from bench.reporting.published import LAYOUTS, all_cells, cells_of
from bench.reporting.reproduce import coverage, panels
from bench.reporting.verdicts import compare

MSFIR = ["mnist", "svhn", "fashion", "ifashion", "rmnist"]


def judge(records, table="degm-1", sequence="s-f", method="iwelbo-gr-5", task="mean", metric="ll_task"):
    [cell] = [cell for cell in cells_of(table) if cell[1:5] == (sequence, method, task, metric)]
    return compare([cell], records)[0]


def test_the_published_numbers_are_an_exact_copy():
    source = Path(__file__).parents[3] / "shared" / "published.csv"
    if not source.exists():
        pytest.skip("needs ../shared")
    assert Path(published.__file__).with_name("published.csv").read_text() == source.read_text()


def test_with_no_runs_every_cell_is_printed_once_and_is_not_run():
    tables = panels(compare(all_cells(), []))
    lines = {name: [] for name in ("published", "ours")}
    for row in (row for table in tables for row in table.rows):
        lines[row[1].text] += [cell.text for cell in row[2:]]
    assert sorted(text.split()[0] for text in lines["published"]) == sorted(cell.value for cell in all_cells())
    assert lines["ours"] == ["not run"] * 878
    assert {row["ours"] for row in csv.DictReader(write(tables, "csv").splitlines())} == {""}
    assert {cell.table for cell in all_cells()} == set(LAYOUTS)


@pytest.mark.parametrize(
    ("method", "score", "verdict"),
    [
        ("iwelbo-gr-5", -237.08, "agrees"),
        ("iwelbo-gr-5", -239.09, "differs"),
        ("degm-iwelbo-5", -234.0, "agrees"),  # two published sd are 2 nats
        ("degm-iwelbo-5", -233.9, "differs"),
    ],
)
def test_tolerances(method, score, verdict):
    assert judge([make(method, score=score)], method=method).verdict == verdict


def test_a_cell_out_of_tolerance_is_named_however_wide_our_spread():
    records = [make("iwelbo-gr-5", seed, score) for seed, score in enumerate([-200, -260])]
    text = write(panels(compare(cells_of("degm-1"), records)))
    assert "+8.08" in text and "Differs: iwelbo-gr-5 on s-f" in text and records[0].run in text
    assert "Erratum: DEGM's released score" in text


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"budget": "quick"}, "quick budget"),
        ({"settings": {"batch_size": 128}}, "batch_size=128"),
        ({"settings": {"iwelbo-gr-5.samples": 2}}, "samples=2"),
        ({"settings": {"eval_samples": 50}}, "50 importance samples"),
        ({"substituted": {"fashion": "mine.npz"}}, "mine.npz for fashion"),
        ({"method_hash": "abc"}, "own file"),
    ],
)
def test_a_run_off_the_protocol_is_not_comparable_and_hides_no_proper_run(change, reason):
    off = [make("iwelbo-gr-5", seed, -238.08, **change) for seed in range(2)]
    comparison = judge(off)
    assert comparison.verdict == "not comparable" and comparison.gap is None
    assert reason in write(panels([comparison]), "md")
    assert judge([*off, make("iwelbo-gr-5", score=-250)]).values == {0: -250}


def test_execution_settings_stay_comparable_and_the_newest_version_is_shown():
    close = make("iwelbo-gr-5", score=-238, settings={"precision": "float32"})
    assert judge([close]).verdict == "agrees"
    comparison = judge([close, make("iwelbo-gr-5", score=-250, method_version=2)])
    assert comparison.verdict == "differs" and "several comparable" in comparison.remarks[0]


def test_a_failed_run_is_not_run_and_says_why():
    comparison = judge([make("iwelbo-gr-5", status="failed", error="NaN")])
    assert comparison.verdict == "not run" and comparison.remarks == ["iwelbo-gr-5, seed 0: failed: NaN"]


def test_degm_tables_take_the_peak_from_the_target_and_skip_z_scored_cells():
    record = make(sequence="msfirc", tasks=[*MSFIR, "cifar10"], metrics=["paper_psnr", "paper_psnr_target"])
    record.measure([Measurement(6, "mnist", "paper_psnr_target", 21.8)])
    found = {task: judge([record], "degm-s6", "msfirc", "degm", task, "paper_psnr") for task in record.tasks}
    assert found["mnist"].verdict == "agrees" and found["cifar10"].verdict == "not comparable"
    assert judge([record], "degm-s6", "msfirc", "degm", "mean", "paper_psnr").verdict == "not comparable"
    assert missing([each.cell for each in found.values()], [record], Target([0])) == []


def test_other_pixel_ranges_and_means_over_other_tasks_are_flagged():
    fields = {"sequence": "msfir", "metrics": ["paper_mse"], "paper_ranges": {"mnist": (0, 1), "svhn": (-1, 1)}}
    record = make("lgm", tasks=MSFIR, **fields)
    flagged = [
        task for task in [*MSFIR, "mean"] if judge([record], "d-ts-1", "msfir", "lgm", task, "paper_mse").remarks
    ]
    assert flagged == ["svhn", "mean"]
    shorter = judge([make("lgm", tasks=MSFIR[:2], **fields)], "d-ts-1", "msfir", "lgm", "mean", "paper_mse")
    assert shorter.obstacles == ["a mean over other tasks"]


def test_coverage_counts_each_verdict():
    records = [make("iwelbo-gr-5", score=-238), make("elbo-gr"), make("degm-elbo", budget="quick")]
    total = coverage(compare(all_cells(), records)).data[-1]
    assert list(total.values())[2:] == [878, 1, 1, 1, 875]


def test_only_what_is_missing_is_asked_for():
    cells = [cell for cell in cells_of("degm-1") if cell.sequence == "s-f"][:3]
    records = [make("elbo-gr", 0), make("elbo-gr", 1), make("iwelbo-gr-50", 1), make("iwelbo-gr-5", budget="quick")]
    assert missing(cells, records, Target([0, 1])) == [
        MissingRuns("s-f", ["iwelbo-gr-50"], [0], {}),
        MissingRuns("s-f", ["iwelbo-gr-5"], [0, 1], {}),
    ]
    assert missing(cells_of("d-ts-3"), [], Target([0])) == [
        MissingRuns("cccssm", ["d-ts-kfd", "d-ts-kfd-noprior", "lts"], [0], {"metrics": "interpolation_mse"})
    ]


def test_a_run_serves_only_its_own_budget_and_stand_ins():
    cells = [cell for cell in cells_of("degm-1") if cell[1:3] == ("s-f", "elbo-gr")]
    records = [make("elbo-gr", 0, budget="quick"), make("elbo-gr", 1, budget="quick", substituted={"fashion": "a.npz"})]
    targets = [Target([0, 1]), *(Target([0, 1], "quick", {"fashion": file}) for file in ("a.npz", "b.npz"))]
    assert [[batch.seeds for batch in missing(cells, records, each)] for each in targets] == [[[0, 1]], [], [[1]]]


@pytest.mark.parametrize(("count", "verdict"), [(23.7e6, "agrees"), (26e6, "differs"), (2.3e8, "differs")])
def test_parameters_are_held_against_a_tenth_of_print(count, verdict):
    record = make("d-ts-kfd", sequence="msfir", tasks=MSFIR)
    record.measure([Measurement(5, "all", "parameters", count)])
    comparison = judge([record], "d-ts-6", "msfir", "d-ts-kfd", "all", "parameters")
    assert (comparison.cell.value, comparison.gap, comparison.verdict) == ("2.3e8", count - 23e6, verdict)
    assert "a tenth of the printed count" in write(panels([comparison]))
