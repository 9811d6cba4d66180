"""The harness's settings, each tagged once with what it changes, and the text form of any setting."""

import json
from collections.abc import Iterable, Mapping
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic_core import to_jsonable_python

from bench.errors import BadInput, Problems, explain, unknown
from bench.spec.extractors import ExtractorName

Model = TypeVar("Model", bound=BaseModel)
Enlargement = Literal["bilinear", "area"]


class Changes(Flag):
    TRAINING = auto()
    """Another run, in another ranking."""
    VARIANT = auto()
    """Another run, in the same ranking."""
    TEST_SET = auto()
    """The same run, in another ranking."""
    MEASURING = auto()
    """The same run, with other scores."""
    EXECUTION = auto()


TRAINING, VARIANT, TEST_SET, MEASURING, EXECUTION = Changes


def _split_at(mark: str) -> BeforeValidator:
    return BeforeValidator(lambda given: listed(given.lower(), mark, once=False) if isinstance(given, str) else given)


class HarnessSettings(BaseModel):
    """What `--set KEY=VALUE` changes. A new setting's default must do what was done without it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: Annotated[int, TRAINING] = Field(ge=1, le=100_000)
    batch_size: Annotated[int, TRAINING] = Field(64, ge=1, le=65_536)
    learning_rate: Annotated[PositiveFloat, TRAINING]
    train_limit: Annotated[int | None, TRAINING] = Field(None, ge=2)
    test_limit: Annotated[PositiveInt | None, TEST_SET] = None
    split: Annotated[Literal["test", "validation"], TRAINING] = "test"
    order: Annotated[tuple[PositiveInt, ...], _split_at("-"), TRAINING] = ()
    """The tasks' places in the sequence, such as `3-1-2`."""
    enlarge: Annotated[Enlargement, TRAINING] = "bilinear"
    """How images smaller than the sequence's size are resized."""
    width: Annotated[float, TRAINING] = Field(1, gt=0, le=8)
    elbo_samples: Annotated[int, TRAINING] = Field(1, ge=1, le=5000)
    eval_samples: Annotated[int, MEASURING] = Field(5000, ge=1, le=10_000_000)
    matrix_samples: Annotated[int, MEASURING] = Field(50, ge=1, le=10_000_000)
    kds_extractor: Annotated[ExtractorName, VARIANT] = "inception-tv"
    """It counts only for a method that uses features."""
    kds_images: Annotated[int, TRAINING] = Field(1000, ge=2, le=100_000)
    headline: Annotated[str, MEASURING]
    """The score that orders the table, and that every method must be able to get."""
    metrics: Annotated[tuple[str, ...], _split_at(","), MEASURING] = ()
    """Scores beside those that go with the headline."""
    fid_extractor: Annotated[ExtractorName, MEASURING] = "inception-fid"
    fid_images: Annotated[int, MEASURING] = Field(10_000, ge=2, le=100_000)
    precision: Annotated[Literal["auto", "float32", "bfloat16"], VARIANT] = "auto"
    compile: Annotated[Literal["auto", "on", "off"], EXECUTION] = "auto"
    memory_cap: Annotated[ByteSize | None, EXECUTION] = Field(None, ge=1)
    """For a task's images and its replay set on the device, such as `2GB`. Beyond it they are read from the disk."""
    keep_models: Annotated[bool, EXECUTION] = False
    # Bounds change no weight, but can only be measured while a run trains.
    bound_points: Annotated[int, VARIANT] = Field(0, ge=0, le=1000)
    """Points in each task at which the bounds are measured. At 0 the other `bound_` settings do nothing."""
    bound_images: Annotated[int, VARIANT] = Field(10_000, ge=2, le=100_000)
    bound_steps: Annotated[int, VARIANT] = Field(1500, ge=2, le=100_000)
    bound_samples: Annotated[int, VARIANT] = Field(1, ge=1, le=5000)

    @property
    def forgetting_samples(self) -> int | None:
        return min(self.matrix_samples, self.eval_samples) if self.headline == "ll" else None

    def in_force(self) -> dict[str, Any]:
        """As JSON, without the settings of bounds that are not measured."""
        return {key: value for key, value in as_json(self).items() if self.bound_points or not key.startswith("bound_")}


@cache
def _tag(key: str) -> Changes:
    field = HarnessSettings.model_fields.get(key)
    return next(tag for tag in field.metadata if isinstance(tag, Changes)) if field else TRAINING


def tagged(settings: Mapping[str, Any], tags: Changes) -> dict[str, Any]:
    """A method's own settings count as `TRAINING`."""
    return {key: value for key, value in settings.items() if _tag(key) in tags}


def as_json(value: Any) -> Any:
    """With each set in sorted order, which unlike its own order is the same in every process."""
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping):
        return to_jsonable_python({key: as_json(part) for key, part in value.items()})
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value), key=json.dumps)
    return [as_json(part) for part in value] if isinstance(value, list | tuple) else to_jsonable_python(value)


def checked(model: type[Model], values: Mapping[str, Any], what: str) -> Model:
    """An instance of a pydantic model, or every reason why the values make none. A list or mapping may be JSON."""
    problems = [unknown(what, key, model.model_fields) for key in values if key not in model.model_fields]
    known = {key: value for key, value in values.items() if key in model.model_fields}
    try:
        for key, value in known.items():
            is_text = model.model_fields[key].annotation in (str, str | None)
            if isinstance(value, str) and value.startswith(("[", "{")) and not is_text:
                known[key] = json.loads(value)
        made = model(**known)
    except ValidationError as error:
        problems += explain(error, f"Bad {what}")
    except json.JSONDecodeError as error:
        problems.append(f"Bad {what}: {error.doc} is not JSON: {error.msg}.")
    if problems:
        raise BadInput(*problems)
    return made


def listed(given: Any, mark: str = ",", once: bool = True) -> list[str]:
    parts = given.split(mark) if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    texts = [text for part in parts if (text := str(part).strip())]
    return list(dict.fromkeys(texts)) if once else texts


def pairs(
    given: Mapping[str, Any] | Iterable[str] | None, form: str, problems: Problems, bare: Any = None
) -> dict[str, Any]:
    """From a mapping or from `KEY=VALUE` texts. A key alone has the value `bare`, if there is one."""
    if isinstance(given, Mapping):
        return dict(given)
    found = {}
    for text in [given] if isinstance(given, str) else given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if key and (equals or bare):
            found[key] = value if equals else bare
        else:
            problems.add(f"Write {form}, not {text!r}.")
    return found


def unset(value: Any) -> Any:
    """`none` lifts a limit."""
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value
