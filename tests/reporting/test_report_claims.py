import pytest
from synthetic_runs import make, save

from bench.records import Decision, Measurement
from bench.reporting.claims import GROWTH, Choice, growth_claims, order_claims
from bench.reporting.published import cells_of
from bench.reporting.runs import rankings
from bench.spec.sequence import load_sequence

MSFIR = ["mnist", "svhn", "fashion", "ifashion", "rmnist"]


def orders(records, table="degm-1"):
    return [each for each in order_claims(cells_of(table), rankings(records)) if each.ranking]


def grown(experts, seed=0, **fields):
    record = make("d-ts-kfd", seed, sequence="msfir", tasks=MSFIR, **fields)
    for task, expert in enumerate(experts):
        action = "reuse" if expert in experts[:task] else "expand"
        record.decisions.append(Decision(task=task + 1, plan={"action": action, "expert": expert}))
    return record


def growth(*records):
    return {each.claim: (each.verdict, each.ours) for each in growth_claims(rankings(records)) if each.ranking}


@pytest.mark.parametrize(
    ("scores", "verdict", "kept"),
    [((-1, -2, -3), "agrees", 3), ((-2, -1, -3), "differs", 2), ((-3, -2, -1), "differs", 0)],
)
def test_an_order_is_judged_pair_by_pair(scores, verdict, kept):
    methods = ["degm-iwelbo-5", "iwelbo-gr-5", "elbo-gr"]
    [claim] = orders([make(method, score=score) for method, score in zip(methods, scores, strict=True)])
    assert (claim.verdict, claim.ours) == (verdict, f"{kept} of 3 pairs as printed; 3 of 10 methods")
    assert f"in print: {', '.join(methods)}." in claim.detail and "may be chance" in claim.detail


def test_lower_is_better_for_errors_and_sizes_and_printed_ties_claim_nothing():
    records = [
        make(method, score=error, sequence="msfir", tasks=MSFIR, metrics=["paper_mse"])
        for method, error in {"d-ts-kfd": 30, "lts": 40, "lgm": 50}.items()
    ]
    assert [claim.verdict for claim in orders(records, "d-ts-1")] == ["agrees"]
    records[0].measure([Measurement(5, "all", "parameters", 10)])
    assert [claim.ours for claim in orders(records, "d-ts-6")] == ["2 of 2 pairs as printed; 3 of 5 methods"]


def test_seeds_say_whether_an_order_is_chance():
    def detail(rival):
        scores = {"degm-elbo": [-10, -11, -12], "elbo-gr": rival}
        return orders([make(name, seed, own[seed]) for name, own in scores.items() for seed in range(3)])[0].detail

    assert "cannot separate 1" in detail([-5, -11, -20])
    assert detail([-20, -21.1, -22]).endswith("Here: degm-elbo, elbo-gr.")


def test_only_runs_that_met_the_same_conditions_are_ordered():
    changed = make("elbo-gr", settings={"elbo-gr.layers": 2})
    assert orders([make("degm-elbo"), make("elbo-gr", budget="quick"), changed]) == []
    both = [make(name, score=score, budget="quick") for name, score in {"degm-elbo": -9, "elbo-gr": -5}.items()]
    found = orders([make("degm-elbo", score=-1), make("elbo-gr"), *both])
    assert [(each.ranking.first.budget, each.verdict) for each in found] == [("paper", "agrees"), ("quick", "differs")]


@pytest.mark.parametrize(
    ("experts", "expected"),
    [
        ([0, 1, 2, 2, 0], ("agrees", "reuses that of fashion")),
        ([0, 1, 2, 3, 0], ("differs", "expands")),
        ([0, 1, 2, 1, 0], ("differs", "reuses that of svhn")),
    ],
)
def test_reuse_must_be_of_the_stated_expert(experts, expected):
    found = growth(grown(experts))
    assert found["d-ts-kfd reuses the expert of fashion for ifashion"] == expected
    assert found["d-ts-kfd adds an expert for svhn"] == ("agrees", "expands")


def test_a_decision_must_hold_for_every_seed_and_a_changed_threshold_says_nothing():
    found = growth(grown([0, 1, 2, 2, 0]), grown([0, 0, 1, 1, 0], seed=1))
    assert found["d-ts-kfd adds an expert for svhn"] == ("differs", "expands (1); reuses that of mnist (1)")
    assert growth(grown([0] * 5, settings={"d-ts-kfd.threshold": 1e9})) == {}


@pytest.mark.parametrize(("basic", "verdict"), [(4, "agrees"), (5, "differs")])
def test_nodes_are_counted(basic, verdict):
    record = make("degm-elbo")
    record.decisions = [Decision(task=t, plan={"action": "basic" if t <= basic else "specific"}) for t in range(1, 6)]
    assert list(growth(record).values()) == [(verdict, f"degm-elbo: {basic} basic, {5 - basic} specific")]


def test_claims_name_tasks_that_exist():
    for _, sequences, _, claim in GROWTH:
        for sequence in map(load_sequence, sequences.split()):
            assert not isinstance(claim, Choice) or {*claim} - {""} <= {task.name for task in sequence.tasks}


def test_claims_reach_the_terminal_the_readme_and_the_site_with_their_conditions(cli, tmp_path):
    folder = save(tmp_path / "runs", grown([0, 1, 2, 3, 0], budget="quick", substituted={"svhn": "mine.npz"}))
    cli("report", folder, "--readme"), cli("report", folder, "--out", tmp_path / "site")
    pages = [(folder / "README.md").read_text(), (tmp_path / "site" / "published.html").read_text()]
    for text in [*pages, *(cli("reproduce", *words, "--results", folder).stdout for words in ([], ["claims"]))]:
        [line] = [line for line in text.splitlines() if "for ifashion" in line]
        assert "differs" in line and "quick budget (reduced), substituted data" in line
    assert "claim" not in cli("reproduce", "all", "--results", folder, "--format", "csv").stdout
