"""A simulated shop's click log, with what makes real ones hard to judge, and a spec and a generator for it."""

import math
import zlib

import numpy as np

import feedmill

ROWS = 3000
USERS = 4000

SLOTS = [
    {"name": "label", "dense": True},
    {"name": "user", "vocabulary": {}},
    {"name": "item", "vocabulary": {"min_count": 2}},
    {"name": "month", "vocabulary": {}},
    {"name": "coupon", "hash": {}, "pad": 1},
    {"name": "price", "type": "float", "fill": 0},
    {"name": "numbers", "type": "float", "fill": 0, "columns": ["views", "revenue", "weekday", "time", "change"]},
]


def click_log(day, seed=0, rows=ROWS):
    """Return a day's columns. A blank is NaN."""
    rng = np.random.default_rng([seed, day.number])
    count = round(rows * day.traffic)
    is_weekend = day.date.weekday() >= 5
    glitches = rng.random(count) < 1 / rows  # About one price a day is absurd.
    return {
        "label": (rng.random(count) < (0.05 if is_weekend else 0.04)).astype(int),
        "user": rng.integers(USERS, size=count) + round(day.turnover * USERS),
        "item": np.minimum(rng.zipf(1.3, count), 10**6) + day.number // 3,
        "month": np.full(count, day.date.month),
        "coupon": np.where(rng.random(count) < 0.008, rng.integers(9, size=count), np.nan),
        "price": np.where(
            rng.random(count) < 0.03, np.nan, np.where(glitches, 1e9, rng.lognormal(3, 1, count).round(2))
        ),
        "views": np.floor(rng.pareto(0.8, count)),
        "revenue": np.where(rng.random(count) < 0.04, rng.lognormal(3, 2, count).round(2), 0),
        "weekday": np.full(count, day.date.weekday()),
        "time": 1_735_689_600 + 86_400 * day.number + rng.integers(86_400, size=count),
        "change": rng.standard_t(1.5, count).round(3),
    }


def as_tsv(columns):
    cells = [["" if value != value else value for value in values.tolist()] for values in columns.values()]
    line = "\t".join(["%s"] * len(columns))
    return "\n".join(["\t".join(columns), *(line % row for row in zip(*cells, strict=True))]) + "\n"


def a_tenth(columns):
    return {name: values[::10] for name, values in columns.items()}


def twice(columns):
    return {name: np.tile(values, 2) for name, values in columns.items()}


def no_clicks(columns):
    return columns | {"label": 0 * columns["label"]}


def mostly_null(columns):
    return columns | {"price": np.where(np.arange(len(columns["price"])) % 4, np.nan, columns["price"])}


def in_cents(columns):
    return columns | {"price": columns["price"] * 100}


def in_hundreds(columns):
    return columns | {"price": columns["price"] / 100}


def new_id_format(columns):
    return columns | {"user": np.char.add("u-", columns["user"].astype(str))}


class Clicks(feedmill.MultiSlotDataGenerator):
    def __init__(self, price="plain"):
        self.transform = {
            "plain": float,
            "log": math.log1p,
            "buckets": lambda number: int(number > 0) + sum(number > bound for bound in (5, 10, 20, 50, 100)),
        }[price]

    def generate_sample(self, line):
        label, user, item, _, coupon, price, *numbers = line.rstrip("\n").split("\t")
        if label == "label":
            return list
        sample = [
            ("label", [int(label)]),
            ("user", [zlib.crc32(user.encode())]),
            ("item", [int(item)]),
            ("coupon", [zlib.crc32(coupon.encode())]),
            ("price", [self.transform(float(price or 0))]),
            ("numbers", [float(number) for number in numbers]),
        ]
        return lambda: [sample]
