import pytest
from synthetic_runs import make, save, with_history

from bench.cli.study import Study
from bench.errors import Problems
from bench.records import Matrix
from bench.reporting.figures.edges import adjacency
from bench.reporting.figures.reproduced import DRAWINGS
from bench.reporting.figures.training import accumulated_error, error_on
from bench.reporting.missing import MissingRuns, Target
from bench.reporting.published_figures import FIGURES, runs_lacking, sheets
from bench.running.planning import Planner
from bench.spec.request import Request
from bench.spec.sequence import load_sequence

BOUNDS = {"bound_points": 10}


@pytest.mark.parametrize("budget", ["paper", "smoke"])
def test_each_figures_runs_can_be_set_up_and_are_then_known_as_its_own(budget):
    for figure in FIGURES.values():
        assert figure.drawing in [*DRAWINGS, *Study]
        for line in figure.lines:
            request = Request(line.sequence, line.method, budget=budget, set=line.settings_at(budget))
            planner = Planner(request, problems := Problems())
            assert problems.found == []
            settings = planner.setups[0].changed_settings
            record = make(line.method, sequence=line.sequence, budget=budget, settings=settings)
            assert [other for other in figure.lines if other.matches(record)] == [line]


def test_an_orders_name_spells_its_tasks():
    for line in [*FIGURES["degm-fig-s8"].lines, *FIGURES["degm-fig-s9"].lines]:
        tasks = [task.name for task in load_sequence(line.sequence).tasks]
        order = [tasks[int(place) - 1] for place in line.settings["order"].split("-")] if line.settings else tasks
        assert line.label.endswith("".join(task[0] for task in order).upper())


def test_the_matrix_puts_weights_under_the_basic_nodes():
    assert adjacency(with_history(make())).tolist() == [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0.75, 0.25, 0, 0, 0],
        [0, 0, 0, 1, 0],
        [0.25, 0.3, 0, 0.45, 0],
    ]


def test_errors_are_summed_over_the_image_and_the_tasks_learned():
    rows = {1: {"svhn": 1, "mnist": 50}, 2: {"svhn": 2, "mnist": 3}}
    record = make(tasks=["svhn", "mnist"], world={"size": 2, "channels": 3}, matrix=Matrix(metric="mse", rows=rows))
    assert accumulated_error(record) == [(1, 12), (2, 60)]
    assert error_on("mnist")(record) == [(2, 36)]


def test_budgets_share_no_plot_and_only_what_is_missing_is_trained():
    figure, fields = FIGURES["degm-fig-s1"], {"sequence": "mfi", "settings": BOUNDS}
    records = [
        make("elbo-gr", **fields),
        make("elbo-real", budget="quick", **fields),
        make("elbo-real", sequence="mfi"),
    ]
    assert [list(sheet) for sheet in sheets(figure, records)] == [["elbo-gr"], ["elbo-real"]]
    assert runs_lacking(figure, records, Target([0])) == [MissingRuns("mfi", ["elbo-real"], [0], BOUNDS)]


def test_the_command_draws_from_the_runs_at_hand_or_says_how_to_get_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "runs", with_history(make("elbo-gr", sequence="mfi", settings=BOUNDS)))
    status, out, _ = cli("reproduce", "degm-fig-s1")
    assert (status, out.split()) == (0, [f"figures/degm-fig-s1-mfi-paper.{suffix}" for suffix in ("png", "pdf")])
    assert "1 of 2 (paper)" in cli("reproduce", "figures").stdout
    status, _, errors = cli("reproduce", "degm-fig-s9")
    assert status == 2 and "Add --run" in errors
