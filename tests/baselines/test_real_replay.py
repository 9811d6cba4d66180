import numpy as np
import toy_tasks

import bench
from bench.baselines.real_replay import RealReplay


def test_each_epoch_holds_every_past_image_once(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 32, tasks=2, count=128)
    [record] = toy_tasks.run(sequence, ["elbo-real"], tmp_path / "runs", {"train_limit": 128})
    model = bench.load_model(tmp_path / "runs")
    assert isinstance(model, RealReplay) and len(model.kept) == 256
    assert record.final("steps", "all") == (128 + 256) // model.world.batch_size * model.world.epochs
    lesson = model.begin_task(None)
    replayed = np.concatenate([model.pixels.to_bytes(lesson.replay(count)) for count in (100, 100, 56)])
    assert lesson.replay_count == 256 and np.array_equal(replayed, model.kept)
