"""What the site's names mean, for a reader who has not opened the manual."""

from collections.abc import Sequence

from bench.evaluation.catalogue import COSTS, SCORES, declared, usual_columns
from bench.records import Record
from bench.reporting.runs import Ranking
from bench.spec.sequence import load_sequence, sequence_names

BUDGETS = {
    "paper": "Full-size networks, the full schedule and whole datasets. Only these runs are held against the papers.",
    "small": "Reduced: narrower networks and fewer images and epochs, enough for legible samples on a CPU.",
    "quick": "Reduced: at most a few thousand images a task. It shows the trends, not the final numbers.",
    "smoke": "Reduced to seconds. It shows that a method runs, and its scores mean nothing.",
}
MEANINGS = {
    "accuracy": "The share of test images that are classified rightly.",
    "mse": "The mean squared error of a reconstructed test image, with pixels on [0, 1].",
    "psnr": "The peak signal-to-noise ratio of a reconstruction.",
    "ssim": "The structural similarity of a reconstruction to its image; 1 is perfect.",
    "rate": "The information that a reconstruction is given about its image. More of it lowers any method's error, "
    "so read mse beside it. Not ranked.",
    "paper_mse": "The squared error summed over an image, as the papers print it.",
    "paper_psnr": "PSNR with its peak taken from the reconstruction, as in D-TS.",
    "paper_psnr_target": "PSNR with its peak taken from the test image, as in DEGM.",
    "paper_ssim": "SSIM by the papers' convention.",
    "ll": "The log-likelihood of a test image, or a lower bound on it. The model is not told the image's task.",
    "ll_task": "The same when a mixture may pick its component for each whole test set, as in the papers.",
    "fid": "The Frechet distance between the features of samples and of test images of the tasks learned.",
    "kid": "A kernel distance between the same features, without the bias that fid has at small counts.",
    "precision": "The share of samples that lie near a test image: how real they look.",
    "recall": "The share of test images that lie near a sample: how varied the samples are.",
    "density": "As precision, but less swayed by outliers. Real images score about 1.",
    "coverage": "The share of test images that have a sample among their neighbours. It shows which task is lost.",
    "balance": "How far the tasks' shares of the samples are from equal; 0 is equal.",
    "copies": "The share of samples that copy a training image. Not ranked.",
    "label_accuracy": "How often a classifier agrees with the class that a sample was asked to have.",
    "teacher_fid": "The fid of the generators that a method replays from.",
    "fid_incremental": "The mean of fid after each task.",
    "sample_forgetting": "How far a task's coverage, or for a conditional model its fid, ends from its best.",
    "interpolation_mse": "The squared error of an image decoded from its latent, mixed with one of another task.",
    "forgetting": "How far each earlier task's ll, mse or accuracy ends from its best, on average.",
    "components": "The experts or nodes that the model has grown.",
    "parameters": "The weights of every network that the method keeps.",
    "student_parameters": "The weights of the student alone.",
    "stored_bytes": "The size of all that the method keeps, stored images included.",
    "steps": "Training steps over all tasks.",
    "train_seconds": "Training time, without scoring.",
}
_LINEAGE = (
    "This project's own method, from neither paper: one small frozen node a task. It brings its own networks and "
    "schedule, so part of any lead may be theirs."
)

Terms = dict[str, dict[str, str]]
"""Kind -> name -> meaning."""


def sequence_meaning(record: Record) -> str:
    described = f"{load_sequence(record.sequence).description}. " if record.sequence in sequence_names() else ""
    return f"{described}Tasks: {', '.join(record.tasks)}."


def score_terms(metrics: Sequence[str]) -> dict[str, str]:
    known = [declared(metric) for metric in MEANINGS if metric in metrics]
    return {score.axis_label: MEANINGS[score.name] for score in known}


def terms_of(rankings: Sequence[Ranking]) -> Terms:
    """Only those that these rankings' tables use."""
    runs = [entry.first for ranking in rankings for entry in ranking.entries]
    shown = [score.metric for ranking in rankings for score in ranking.overall(*usual_columns([*SCORES, *COSTS]))]
    methods = {
        "lineage": _LINEAGE * any(run.method == "lineage" and not run.method_hash for run in runs),
        "own networks": "The method replaces the sequence's networks or schedule with its own."
        * any(run.own_networks for run in runs),
        "ceiling": "Trained on all tasks at once, so it has nothing to forget." * any(run.ceiling for run in runs),
    }
    return {
        "Sequences of tasks": {ranking.first.sequence: sequence_meaning(ranking.first) for ranking in rankings},
        "Budgets": {name: text for name, text in BUDGETS.items() if any(run.budget == name for run in runs)},
        "Methods": {name: text for name, text in methods.items() if text},
        "Scores and costs (↑ higher is better, ↓ lower is better)": score_terms(shown),
    }
