"""The share of test images whose class is guessed, in percent."""

from bench.data import TaskData
from bench.evaluation.subject import Rows, Subject
from bench.training.sharing import Work


def score(subject: Subject) -> Rows:
    def on_task(task: TaskData) -> Work[dict[str, float]]:
        guesses = yield from subject.each_image("class", task, lambda x, _: subject.model.classify(x).argmax(1))
        return {"accuracy": 100 * float((guesses.numpy() == task.test.labels).mean())}

    return subject.each_test(on_task)
