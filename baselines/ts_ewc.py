"""TS-EWC: one GAN teacher replays to a student that EWC also holds in place."""

from bench.method import Consolidated, GanReplay


class TsEwc(Consolidated, GanReplay):
    name = "ts-ewc"
    source = "Ye and Bors, TPAMI 2023, Table 5"
    departures = ("The paper does not define it; here it is `lgan` with the penalty and lambda of `ewc`.",)
