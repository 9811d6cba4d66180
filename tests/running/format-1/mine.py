from bench.method import OneVae


class Mine(OneVae):
    name = "mine"
