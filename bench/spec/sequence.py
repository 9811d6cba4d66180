"""A sequence of tasks, as its TOML file describes it."""

import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from bench import ROOT
from bench.errors import BadInput, explain, unknown

SIZES = range(16, 257)
MOST_TASKS = 100
_MAX_FILE_BYTES = 1 << 20
_INHERITED = {"paper_range": "pixel_range", "crop": "crop"}


def _one_line(name: str) -> str:
    if any(unicodedata.category(mark) in ("Cc", "Zl", "Zp") for mark in name):
        raise ValueError("a name is one line, without control characters")
    return name


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("a range is [low, high]")
    return ends


def _side_or_square(crop: object) -> object:
    if crop is not None and crop != "square" and not (type(crop) is int and crop > 0):
        raise ValueError('give "square" for the largest central square, or its side in pixels')
    return crop


Budget = Literal["paper", "small", "quick", "smoke"]
Name = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_one_line)]
Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Count = Annotated[int, Field(gt=0, strict=True)]
Crop = Annotated[int | Literal["square"] | None, BeforeValidator(_side_or_square)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


class Task(_Table):
    name: Name
    dataset: str = ""
    """What `--substitute` replaces. The task's own name unless given."""
    path: Path | None = None
    """A user's folder or .npz, read in place of a dataset of the data folder."""
    labels: Annotated[tuple[int | str, ...], Field(min_length=1)] | None = None
    """Keeps only the images of these classes, given by number or by name."""
    split_by_class: Annotated[Count, Field(le=MOST_TASKS)] | None = None
    """Deals its classes out to so many tasks, named NAME-1, NAME-2 and so on."""
    class_seed: Annotated[StrictInt, Field(ge=0, lt=2**32)] | None = None
    """Shuffles the classes before they are dealt out."""
    part: Count | None = None
    """Which of those tasks this is."""
    crop: Crop = None
    """The central square that is kept, before resizing. The sequence's unless given."""
    pixel_max: Annotated[float, Field(gt=0, strict=True)] | None = None
    """The stored value that means white, where the type of the images does not tell."""
    transform: Literal["invert", "mirror"] | None = None
    train_count: Count | None = None
    test_count: Count | None = None
    paper_range: Range = (0.0, 1.0)
    """The range in which the papers score this task. The sequence's `pixel_range` unless given."""

    @model_validator(mode="before")
    @classmethod
    def _default_dataset(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("name"), str):
            return {"dataset": given["name"]} | given
        return given

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name.lower() in ("mean", "all"):
            raise ValueError(f"tables use {name!r} for their summary rows; give the task another name")
        return name

    @model_validator(mode="after")
    def _is_split(self) -> Self:
        if not self.split_by_class and (self.class_seed is not None or self.part):
            raise ValueError("class_seed and part go with split_by_class, the number of tasks")
        if self.part and self.split_by_class and self.part > self.split_by_class:
            raise ValueError(f"part counts from 1 to {self.split_by_class}")
        return self

    def parts(self) -> list["Task"]:
        if self.part or not self.split_by_class:
            return [self]
        places = range(1, self.split_by_class + 1)
        return [self.model_copy(update={"name": f"{self.name[:60]}-{part}", "part": part}) for part in places]


class TaskSequence(_Table):
    name: Name
    version: Count = 1
    description: str = ""
    size: StrictInt
    channels: StrictInt
    binary: bool = False
    """True at size 28 unless given."""
    crop: Crop = None
    pixel_range: Range = (0.0, 1.0)
    """The one range in which a model sees every task."""
    variance: Annotated[float, Field(gt=0)] = 0.5
    """Of the Gaussian pixel likelihood, in the units of `pixel_range`."""
    classes: Annotated[int, Field(ge=2)] | None = None
    """Gives the images labels. The sequence is then supervised, unless `settings` names another headline."""
    thresholds: dict[str, Annotated[float, Field(ge=0)]] = {}
    """Published for this sequence. They are passed on to the methods."""
    budget: Budget = "paper"
    """Unless the command names another."""
    settings: dict[str, Any] = {}
    """Harness settings that differ at the paper budget."""
    budgets: dict[Budget, dict[str, Any]] = {}
    """Those that differ at one budget alone."""
    methods: list[str] = []
    """What `--methods all` adds on this sequence."""
    without_methods: list[str] = []
    """What it leaves out."""
    tasks: Annotated[list[Task], Field(min_length=1, max_length=MOST_TASKS)]

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        filled: dict[str, Any] = {"binary": given.get("size") == 28} | given
        if isinstance(given.get("tasks"), list):
            inherited = {own: given[key] for own, key in _INHERITED.items() if key in given}
            filled["tasks"] = [inherited | task if isinstance(task, dict) else task for task in given["tasks"]]
        return filled

    @field_validator("name")
    @classmethod
    def _fits_a_folder_name(cls, name: str) -> str:
        if name.startswith(".") or any(mark in name for mark in '/\\:*?"<>|'):
            raise ValueError('it names folders, so it cannot start with a dot or hold any of / \\ : * ? " < > |')
        return name

    @field_validator("size")
    @classmethod
    def _has_networks(cls, size: int) -> int:
        if size not in SIZES:
            raise ValueError(f"{size} is not supported: a size is from {SIZES[0]} to {SIZES[-1]}")
        return size

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, channels: int) -> int:
        if channels not in (1, 3):
            raise ValueError(f"{channels} is not supported: a sequence has 1 or 3 channels")
        return channels

    @field_validator("pixel_range")
    @classmethod
    def _decoders_reach_it(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if ends not in ((0, 1), (-1, 1)):
            raise ValueError("must be [0, 1] or [-1, 1]")
        return ends

    @field_validator("tasks")
    @classmethod
    def _one_name_one_task(cls, tasks: list[Task]) -> list[Task]:
        tasks = [part for task in tasks for part in task.parts()]
        if len(tasks) > MOST_TASKS:
            raise ValueError(f"split_by_class makes {len(tasks)} tasks, and a sequence has at most {MOST_TASKS}")
        first: dict[str, Task] = {}
        for task in tasks:
            if first.setdefault(task.name, task) != task:
                raise ValueError(f"two different tasks are named {task.name!r}; only a repeated task shares its name")
        return tasks

    @model_validator(mode="after")
    def _likelihood_fits_size(self) -> Self:
        if self.binary and self.size != 28:
            raise ValueError(f"binary at {self.size} is not supported: a binary sequence has size 28")
        if self.binary and self.pixel_range != (0, 1):
            raise ValueError("a binary sequence has pixel_range [0, 1]")
        return self


def sequence_names() -> list[str]:
    return sorted(path.stem for path in (ROOT / "sequences").glob("*.toml"))


def load_sequence(name_or_path: str | Path) -> TaskSequence:
    """A sequence of the benchmark by its name, or a user's by the path of its file."""
    names = sequence_names()
    if (name := str(name_or_path).lower()) in names:
        return _read(ROOT / "sequences" / f"{name}.toml")
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        is_path = path.suffix.lower() == ".toml" or len(path.parts) > 1
        raise BadInput(f"There is no sequence file {path}." if is_path else unknown("sequence", str(path), names))
    return own_sequence(_read(path), str(path))


def own_sequence(sequence: TaskSequence, where: str) -> TaskSequence:
    if sequence.name.lower() in sequence_names() and sequence != load_sequence(sequence.name):
        raise BadInput(
            f"{where}: name: {sequence.name!r} is a sequence of the benchmark, and this one differs from it. "
            "Give it another name, so that its results are not taken for that one's."
        )
    return sequence


def _explain(error: ValidationError, origin: str) -> Iterator[str]:
    for fault, line in zip(error.errors(), explain(error, origin), strict=True):
        if fault["type"] == "extra_forbidden":
            *within, key = fault["loc"]
            where = f"{origin}: task {int(within[1]) + 1}" if within else origin
            line = f"{where}: {unknown('key', str(key), (Task if within else TaskSequence).model_fields)}"
        yield line


def _read(path: Path) -> TaskSequence:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BadInput(f"{path} is over 1 MB, so it is not a sequence file.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise BadInput(f"{path} is not valid TOML in UTF-8: {error}") from None
    return parse_sequence({"name": path.stem} | table, str(path), path.parent)


def parse_sequence(table: Mapping[str, Any], where: str, folder: Path) -> TaskSequence:
    """Its paths are relative to `folder`."""
    try:
        sequence = TaskSequence.model_validate(table)
    except ValidationError as error:
        raise BadInput(*_explain(error, where)) from None
    tasks = [
        task.model_copy(update={"path": (folder / task.path.expanduser()).resolve()}) if task.path else task
        for task in sequence.tasks
    ]
    return sequence.model_copy(update={"tasks": tasks})
