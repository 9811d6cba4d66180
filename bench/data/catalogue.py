"""The papers' datasets: who made them, on which terms, where they are and how a true copy is known."""

from dataclasses import dataclass
from pathlib import Path

from bench.data import official
from bench.data.downsampled import Downsampled
from bench.data.official import Files, Folder, Look, Tree


@dataclass(frozen=True)
class Download:
    urls: tuple[str, ...]
    """The official address, and then those of copies with the same checksum."""
    name: str
    md5: str | None = None
    """Of an archive. What it holds is checked in any case."""


@dataclass(frozen=True)
class Dataset:
    title: str
    authors: str
    terms: str
    page: str
    layout: Files | Tree
    downloads: tuple[Download, ...] = ()
    by_hand: str = ""
    """What to get from the page, where it cannot be fetched."""
    downsampled: tuple[Downsampled, ...] = ()
    """Further releases, smallest first."""

    def serving(self, size: int) -> list[Downsampled]:
        return [release for release in self.downsampled if release.side >= size]

    def installed(self, root: Path, size: int) -> Files | Tree | Downsampled | None:
        """The smallest release in `root` that serves a sequence of this size."""
        layouts: list[Files | Tree | Downsampled] = [*self.serving(size), self.layout]
        return next((layout for layout in layouts if layout.present(root)), None)


def _at(site: str, name: str, md5: str | None = None, copies: tuple[str, ...] = ()) -> Download:
    return Download(tuple(f"{each}/{name}" for each in (site, *copies)), name, md5)


def _on_drive(file_id: str, name: str, md5: str | None = None) -> Download:
    return Download((f"https://drive.google.com/uc?id={file_id}",), name, md5)


def _one_folder(
    *names: str, count: int, most: int | None = None, crop: int | None = None, looks: tuple[Look, ...] = ()
) -> Tree:
    return Tree((Folder(names, (count, most or count)),), crop, looks)


_IDX_NAMES = [f"{stem}-{kind}-ubyte.gz" for stem in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]


def _idx(*md5s: str) -> Files:
    return Files({name: f"idx:{md5}" for name, md5 in zip(_IDX_NAMES, md5s, strict=True)}, official.read_idx)


_OMNIGLOT = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
_MNIST_COPY = "https://storage.googleapis.com/cvdf-datasets/mnist"
_SVHN_COPY = "https://cseweb.ucsd.edu/~weijian/static/datasets/svhn"
_CIFAR_COPIES = tuple(
    f"https://huggingface.co/datasets/{owner}/cifar-10-python/resolve/main" for owner in ("liangnanying", "MIT-OL-AI-D")
)
_RESEARCH = "non-commercial research"
_UNSTATED = "see its page"

DATASETS = {
    "mnist": Dataset(
        "MNIST",
        "LeCun, Cortes and Burges",
        _UNSTATED,
        "http://yann.lecun.com/exdb/mnist/",
        _idx(
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
        tuple(_at("https://ossci-datasets.s3.amazonaws.com/mnist", name, copies=(_MNIST_COPY,)) for name in _IDX_NAMES),
    ),
    "fashion": Dataset(
        "Fashion-MNIST",
        "Xiao, Rasul and Vollgraf",
        "MIT licence",
        "https://github.com/zalandoresearch/fashion-mnist",
        _idx(
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
        tuple(_at("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com", name) for name in _IDX_NAMES),
    ),
    "caltech": Dataset(
        "Caltech-101 Silhouettes",
        "Marlin et al.",
        _UNSTATED,
        "https://people.cs.umass.edu/~marlin/data.shtml",
        Files({"caltech101_silhouettes_28_split1.mat": "4483e9c14b188fd09937f9ea6f9ea777"}, official.read_caltech),
        (_at("https://people.cs.umass.edu/~marlin/data", "caltech101_silhouettes_28_split1.mat"),),
    ),
    "omniglot": Dataset(
        "Omniglot at 28 px",
        "Lake et al., prepared by Burda et al.",
        "MIT licence",
        "https://github.com/yburda/iwae",
        Files({"chardata.mat": "git:016a3536ffe5e1d38e42563a18d7a78bfaf643ec"}, official.read_omniglot_28),
        (_at("https://github.com/yburda/iwae/raw/master/datasets/OMNIGLOT", "chardata.mat"),),
    ),
    "omniglot-105": Dataset(
        "Omniglot at 105 px",
        "Lake et al.",
        "MIT licence",
        "https://github.com/brendenlake/omniglot",
        Tree(
            (Folder(("images_background",), (19_280, 19_280)), Folder(("images_evaluation",), (13_180, 13_180))),
            looks=(Look(".png", (105, 105)),),
        ),
        (
            _at(_OMNIGLOT, "images_background.zip", "68d2efa1b9178cc56df9314c21c6e718"),
            _at(_OMNIGLOT, "images_evaluation.zip", "6b91aef0f799c5bb55b94e3f2daec811"),
        ),
    ),
    "svhn": Dataset(
        "SVHN",
        "Netzer et al.",
        "non-commercial use",
        "http://ufldl.stanford.edu/housenumbers/",
        Files(
            {
                "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
                "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
            },
            official.read_svhn,
        ),
        tuple(
            _at("http://ufldl.stanford.edu/housenumbers", f"{split}_32x32.mat", copies=(_SVHN_COPY,))
            for split in ("train", "test")
        ),
    ),
    "cifar10": Dataset(
        "CIFAR-10",
        "Krizhevsky",
        _UNSTATED,
        "https://www.cs.toronto.edu/~kriz/cifar.html",
        Files(
            {
                "cifar-10-batches-py/data_batch_1": "c99cafc152244af753f735de768cd75f",
                "cifar-10-batches-py/data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
                "cifar-10-batches-py/data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
                "cifar-10-batches-py/data_batch_4": "634d18415352ddfa80567beed471001a",
                "cifar-10-batches-py/data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
                "cifar-10-batches-py/test_batch": "40351d587109b95175f43aff81a1287e",
                "cifar-10-batches-py/batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
            },
            official.read_cifar10,
        ),
        (
            _at(
                "https://www.cs.toronto.edu/~kriz",
                "cifar-10-python.tar.gz",
                "c58f30108f718f92721af3b95e74349a",
                _CIFAR_COPIES,
            ),
        ),
    ),
    "celeba": Dataset(
        "CelebA",
        "Liu et al.",
        _RESEARCH,
        "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
        _one_folder(
            "img_align_celeba",
            count=202_599,
            crop=128,
            looks=(Look(".jpg", (178, 218), "aligned JPEG"), Look(".png", (178, 218), "aligned PNG")),
        ),
        (_on_drive("0B7EVK8r0v71pZjFTYXZWM3FlRnM", "img_align_celeba.zip", "00d2c5bc6d35e252742224ab0c1e8fcb"),),
    ),
    "cacd": Dataset(
        "CACD",
        "Chen, Chen and Hsu",
        "academic use",
        "http://bcsiriuschen.github.io/CARC/",
        _one_folder("CACD2000", count=163_446, crop=250),
        (_on_drive("1hYIZadxcPG27Fo7mQln0Ey7uqw1DoBvM", "CACD2000.tar.gz"),),
    ),
    "imagenet": Dataset(
        "ImageNet",
        "Russakovsky et al.",
        f"{_RESEARCH}, after accepting its terms",
        "https://image-net.org/download.php",
        _one_folder(
            "train",
            "train_64x64",
            "ILSVRC2012_img_train",
            count=1_281_000,
            most=1_281_167,
            looks=(Look(".jpg", None, "ILSVRC2012"), Look(".png", (64, 64), "64x64 PNG")),
        ),
        by_hand="ILSVRC2012_img_train.tar",
        downsampled=(
            Downsampled(32, "Imagenet32_train_npz.zip"),
            Downsampled(64, "Imagenet64_train_part1_npz.zip and Imagenet64_train_part2_npz.zip"),
        ),
    ),
    "chairs": Dataset(
        "3D-Chairs",
        "Aubry et al.",
        _UNSTATED,
        "https://www.di.ens.fr/willow/research/seeing3Dchairs/",
        _one_folder("rendered_chairs", count=86_300, most=86_400, crop=300),
        (_at("https://www.di.ens.fr/willow/research/seeing3Dchairs/data", "rendered_chairs.tar"),),
    ),
    "cars": Dataset(
        "CompCars",
        "Yang et al.",
        f"{_RESEARCH}; may not be passed on",
        "https://mmlab.ie.cuhk.edu.hk/datasets/comp_cars/",
        _one_folder("image", count=136_700, most=136_750),
        by_hand="the split archive data.zip, unpacked with its password",
    ),
    "zappos": Dataset(
        "UT-Zappos50K",
        "Yu and Grauman",
        "academic, non-commercial use",
        "https://vision.cs.utexas.edu/projects/finegrained/utzap50k/",
        _one_folder("ut-zap50k-images", count=50_000, most=50_100, looks=(Look(".jpg", (136, 102)),)),
        (_at("https://vision.cs.utexas.edu/projects/finegrained/utzap50k", "ut-zap50k-images.zip"),),
    ),
    "cub": Dataset(
        "CUB-200-2011",
        "Wah et al.",
        _RESEARCH,
        "https://data.caltech.edu/records/65de6-vp158",
        _one_folder("images", count=11_788, looks=(Look(".jpg"),)),
        (
            _at(
                "https://data.caltech.edu/records/65de6-vp158/files",
                "CUB_200_2011.tgz",
                "97eceeb196236b17998738112f37df78",
                ("https://s3.amazonaws.com/fast-ai-imageclas",),
            ),
        ),
    ),
}


@dataclass(frozen=True)
class Footprint:
    download: int
    """In bytes, as is `unpacked`."""
    unpacked: int
    """What stays in the data folder. An archive lies beside it until it has been unpacked."""
    is_approximate: bool = False


_MB = 10**6
_FOOTPRINTS = {
    "mnist": Footprint(11_594_722, 11_594_722),
    "fashion": Footprint(30_878_645, 30_878_645),
    "caltech": Footprint(872_124, 872_124),
    "omniglot": Footprint(25 * _MB, 25 * _MB, is_approximate=True),
    "omniglot-105": Footprint(16 * _MB, 16 * _MB, is_approximate=True),
    "svhn": Footprint(246_316_178, 246_316_178),
    "cifar10": Footprint(170_498_071, 186 * _MB, is_approximate=True),
    "celeba": Footprint(1_443_490_838, 1_500 * _MB, is_approximate=True),
    "cacd": Footprint(3_500 * _MB, 3_700 * _MB, is_approximate=True),
    "chairs": Footprint(2_400 * _MB, 2_400 * _MB, is_approximate=True),
    "cars": Footprint(16_500 * _MB, 17_000 * _MB, is_approximate=True),
    "zappos": Footprint(300 * _MB, 300 * _MB, is_approximate=True),
    "cub": Footprint(1_150_585_339, 1_200 * _MB, is_approximate=True),
}
_IMAGENET_FOOTPRINTS = {
    32: Footprint(3_580_435_279, 3_580_435_279),
    64: Footprint(13_563_932_857, 13_563_932_857),
}
_FULL_IMAGENET = Footprint(148_000 * _MB, 147_000 * _MB, is_approximate=True)


def footprint(name: str, size: int) -> Footprint:
    """Of a dataset in `DATASETS`. For ImageNet, of the smallest release that serves a sequence of this size."""
    if name == "imagenet":
        return _IMAGENET_FOOTPRINTS.get(max(size, 32), _FULL_IMAGENET)
    return _FOOTPRINTS[name]


def release(dataset: str, size: int) -> str:
    """The catalogue's name for the release of a dataset that a sequence of this size reads."""
    return "omniglot-105" if dataset == "omniglot" and size != 28 else dataset


def how_to_get(name: str, size: int = 0) -> str:
    """Names the smallest release that serves a sequence of this size."""
    dataset = DATASETS[name]
    if dataset.downloads:
        return f"Run `bench data fetch {name}`, or `bench data add {name} PATH` if you have it"
    files = next((release.zips for release in dataset.serving(size)), dataset.by_hand)
    return f"Get {files} from {dataset.page}, then run `bench data add {name} PATH`"
