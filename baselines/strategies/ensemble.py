"""One model a task, started from random weights and then frozen. It cannot forget, and it shares nothing."""

from bench.method import Plan, Strategy, TrainSet


class Ensemble(Strategy):
    name = "ensemble"
    source = "The usual reference for methods that grow"

    def plan(self, train: TrainSet) -> Plan:
        return {"action": "add"}

    def grow(self, plan: Plan) -> None:
        if self.tasks_done:
            self.members.append(self.backbone_class(self.settings, self.world))
