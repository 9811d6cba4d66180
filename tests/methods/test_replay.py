"""Left bars, then right bars: what is replayed or frozen must reach the model that is scored."""

import pytest
import toy_tasks

METHODS = ["elbo-gr", "degm", "lgm", "be-stu", "d-ts-kfd", "lts", "limix", "cn-dpm", "be", "cn-dpm-star"]
SETTINGS = {"train_limit": 256, "test_limit": 32, "eval_samples": 20, "kds_images": 64}
FORCED = {"d-ts-kfd": {"d-ts-kfd.threshold": 0}, "limix": {"limix.threshold": 1e9}}


@pytest.fixture(scope="module", params=[28, 32])
def error_on_first_task(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    sequence = toy_tasks.write_sequence(folder, request.param, tasks=2)
    budget = {"epochs": 8} if request.param == 28 else {"epochs": 4, "batch_size": 8}

    def error(method):
        (record,) = toy_tasks.run(sequence, [method], folder, SETTINGS | budget | FORCED.get(method, {}))
        return -record.final("ll", "left") if request.param == 28 else record.final("mse", "left")

    return error


@pytest.mark.parametrize("method", METHODS)
def test_the_first_task_is_kept_far_better_than_by_finetuning(error_on_first_task, method):
    assert error_on_first_task(method) < 0.7 * error_on_first_task("finetune")
