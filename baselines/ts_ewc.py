"""TS-EWC: one GAN teacher replays to a student that EWC also holds in place."""

from bench.baselines.ewc import Ewc, EwcSettings
from bench.baselines.lgan import Lgan
from bench.method import SHORT_RECIPE, GanSettings


class TsEwcSettings(EwcSettings, GanSettings):
    pass


class TsEwc(Ewc, Lgan):
    name = "ts-ewc"
    source = "Ye and Bors, TPAMI 2023, Table 5"
    Settings = TsEwcSettings
    departures = ("The paper does not define it; here it is `lgan` with the penalty and lambda of `ewc`.", SHORT_RECIPE)
