import pytest
import torch
from test_every_method import interrupt
from toy_tasks import run, same_weights, weights, write_sequence

from bench.method import Networks, UNet, World


@pytest.mark.parametrize("size", [16, 31, 33, 50, 65, 100, 129, 255, 256])
def test_every_network_fits_the_image(size):
    world = World(size=size, channels=3, binary=False, width=1 / 64, classes=2)
    networks, x = Networks(world), torch.rand(2, *world.shape)
    z = networks.encoder()(x).mean
    assert z.shape == networks.specific_encoder()(networks.shared_encoder()(x)).mean.shape == (2, world.latent)
    assert networks.decoder()(z).shape == networks.specific_decoder()(networks.shared_decoder()(z)).shape == x.shape
    assert networks.classifier()(x).shape == (2, 2)
    assert UNet(world)(x, torch.rand(2)).shape == x.shape


@pytest.mark.parametrize(
    ("size", "encoder", "decoder"),
    [(32, 3_854_152, 4_022_019), (64, 10_145_608, 4_313_603), (128, 35_311_432, 4_385_667)],
)
def test_the_papers_sizes_keep_their_networks(size, encoder, decoder):
    with torch.device("meta"):
        networks = Networks(World(size=size, channels=3, binary=False))
        made = networks.encoder(), networks.decoder()
    assert [sum(each.numel() for each in network.parameters()) for network in made] == [encoder, decoder]


@pytest.mark.parametrize("size", [48, 96, 256])
@pytest.mark.parametrize("method", ["d-ts-kfd", "degm", "flow-replay"])
def test_methods_train_and_resume(tmp_path, monkeypatch, size, method):
    sequence = write_sequence(tmp_path, size, tasks=2, count=6)
    settings = {"batch_size": 3, "epochs": 1, "test_limit": 6, "kds_images": 2, "width": 1 / 64}
    settings |= {"headline": "fid", "flow.sampling_steps": 1} if method == "flow-replay" else {}
    [whole] = run(sequence, method, tmp_path / "whole", settings)
    interrupt(monkeypatch, sequence, method, tmp_path / "cut", 3, settings=settings)
    assert (tmp_path / "cut" / whole.run / "progress.safetensors").exists()
    [resumed] = run(sequence, method, tmp_path / "cut", settings)
    assert (whole.error, resumed.status) == (None, "done")
    assert same_weights(weights(tmp_path / "whole", whole), weights(tmp_path / "cut", resumed))
