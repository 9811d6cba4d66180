import numpy as np
import toy_tasks

import bench
from bench import api
from bench.data.pixels import Conversion
from bench.spec.sequence import load_sequence


def test_area_weighting_averages_what_each_new_pixel_covers():
    images = np.random.default_rng(0).integers(0, 256, (3, 28, 20, 3), dtype=np.uint8)
    fine = images.repeat(8, 1).repeat(8, 2)
    expected = fine.reshape(3, 32, 7, 32, 5, 3).mean((2, 4)).transpose(0, 3, 1, 2)
    assert np.abs(Conversion(32, 3, enlarge="area")(images)[0] - expected).max() < 0.501
    assert np.array_equal(Conversion(16, 3, enlarge="area")(images)[0], Conversion(16, 3)(images)[0])
    assert load_sequence("msfir").settings["enlarge"] == "area"


def test_a_run_is_scored_again_under_the_settings_that_it_had(tmp_path):
    sequence = toy_tasks.write_sequence(tmp_path, 28, tasks=2)
    sequence.write_text(sequence.read_text().replace("size = 28", "size = 30"))
    options = {"budget": "smoke", "device": "cpu", "out": tmp_path / "runs"}
    (old,) = bench.run(sequence, "finetune", **options)
    sequence.write_text('settings = { enlarge = "area" }\n' + sequence.read_text())
    (again,), stale = api.evaluate(tmp_path / "runs", "cpu", None)
    assert not stale and again.final("mse") == old.final("mse") and "enlarge=bilinear" in again.command
    assert bench.run(sequence, "finetune", set={"enlarge": "bilinear"}, **options)[0].run == old.run
    assert bench.run(sequence, "finetune", **options)[0].data != old.data
