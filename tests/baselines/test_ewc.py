import torch
from torch import nn

from bench.baselines import ewc
from bench.baselines.ewc import Ewc, EwcSettings, diagonal_fisher, flat_weights
from bench.method import Examples, World


def test_the_fisher_of_a_softmax_regression_is_p_times_1_minus_p_times_x_squared():
    torch.manual_seed(0)
    layer, x = nn.Linear(5, 3).double(), torch.randn(250, 5).double()
    p = layer(x).softmax(1).detach()
    spread = p * (1 - p)
    expected = torch.cat([(spread.T @ x.square()).flatten(), spread.sum(0)]) / len(x)
    torch.testing.assert_close(diagonal_fisher(layer, x), expected)


class Images:
    def take(self, count):
        return Examples(torch.rand(4, 3, 8, 8))


def small_model():
    torch.manual_seed(0)
    return Ewc(EwcSettings(strength=3), World(size=8, channels=3, classes=3, width=1 / 16)).eval()


def test_the_fisher_of_convolutions_matches_one_backward_pass_an_image_and_class():
    classifier, x = small_model().classifier.to(memory_format=torch.channels_last), torch.rand(3, 3, 8, 8)
    expected = 0
    for log_p in classifier(x).log_softmax(1).flatten():
        slopes = torch.autograd.grad(log_p, list(classifier.parameters()), retain_graph=True)
        expected += log_p.detach().exp() * torch.cat([slope.flatten() for slope in slopes]).square() / len(x)
    with torch.no_grad():
        torch.testing.assert_close(diagonal_fisher(classifier, x), expected)


def test_the_merged_penalty_pulls_as_one_penalty_a_task_does(monkeypatch):
    model, tasks = small_model(), []

    def keeping(classifier, images):
        tasks.append((diagonal_fisher(classifier, images), flat_weights(classifier)))
        return tasks[-1][0]

    monkeypatch.setattr(ewc, "diagonal_fisher", keeping)
    with torch.no_grad():
        for _ in range(3):
            model.end_task(Images())
            for parameter in model.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
    pull = torch.cat([slope.flatten() for slope in torch.autograd.grad(model.penalty(), list(model.parameters()))])
    expected = sum(3 * fisher * (flat_weights(model.classifier) - weights) for fisher, weights in tasks)
    torch.testing.assert_close(pull, expected)
