"""The same seed gives the same model, with or without restarts."""

from pathlib import Path
from tempfile import TemporaryDirectory

from bench.checking.outputs import outputs
from bench.checking.trial import Trial, differences, weights
from bench.checking.verdict import Fault
from bench.training.stopping import until_asked
from bench.training.trainer import Trainer

STEPS_BEFORE_A_STOP = 2


def check_determinism(trial: Trial) -> str:
    reference = weights(trial.reference.method)
    if changed := differences(reference, weights(trial.train().method)):
        raise Fault(
            f"Two trainings with one seed differ in {changed}. Draw from the global generators of torch, numpy or "
            "random, which the harness seeds, and keep no state in the class or the module."
        )
    if differences(reference, weights(trial.train(seed=1).method)):
        return "one seed gives the same weights twice, another seed gives others"
    if trial.reference.method.phases():
        raise Fault("Seeds 0 and 1 give the same model. Do not set a seed yourself.")
    return "it takes no steps, and every seed gives the same model"


def check_resume(trial: Trial) -> str:
    advice = "Whatever outlasts a step must be a parameter, a buffer, or set by grow() from the plan."
    with TemporaryDirectory() as name:
        folder, restarts = Path(name), 0
        while (trainer := trial.trainer(folder=folder)).position.tasks_done < len(trial.tasks):
            _learn_a_little(trial, trainer, folder)
            restarts += 1
    unbroken = trial.reference.method
    if changed := differences(weights(unbroken), weights(trainer.method)):
        raise Fault(f"A run that was stopped and resumed differs from an unbroken one in {changed}. {advice}")
    if changed := differences(outputs(trial, unbroken), outputs(trial, trainer.method)):
        raise Fault(f"The model, once saved and loaded, differs in {changed}. {advice}")
    return f"{restarts} restarts, inside and between tasks, change no bit"


def _learn_a_little(trial: Trial, trainer: Trainer, folder: Path) -> None:
    """Stops grow rarer as training goes on, so that a method with long tasks is not restarted without end."""
    position, steps = trainer.position, 0

    def enough() -> bool:
        nonlocal steps
        steps += 1
        return steps >= max(STEPS_BEFORE_A_STOP, trainer.position.step // 3, trainer.position.held // 3)

    trial.finish(until_asked(trainer.learn(trial.tasks[position.tasks_done]), folder, enough))
