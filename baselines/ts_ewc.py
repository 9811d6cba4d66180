"""TS-EWC: one GAN teacher replays to a student that EWC also holds in place."""

from bench.baselines.ewc import Ewc
from bench.baselines.lgan import Lgan


class TsEwc(Ewc, Lgan):
    name = "ts-ewc"
    source = "Ye and Bors, TPAMI 2023, Table 5"
    departures = ("The paper does not define it; here it is `lgan` with the penalty and lambda of `ewc`.",)
