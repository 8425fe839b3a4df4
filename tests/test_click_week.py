"""A week of click logs goes from warehouse tables to a trained model, and a live request gets the offline score."""

import numpy as np
import pandas as pd
import pytest

import feedmill
from feedmill.errors import CheckError

QUERY = "FROM source JOIN users USING (user) JOIN items USING (item) WHERE NOT is_bot AND dt = $day"
SLOTS = [
    {"name": "clicked", "dense": True},
    {"name": "weight", "type": "float", "columns": ["clicked"], "keep_negatives": 0.7},
    {"name": "item", "vocabulary": {"min_count": 3, "count_over": 7}},
    {"name": "hour", "columns": ["shown"], "time": "hour", "time_zone": "Europe/Oslo"},
    {"name": "price", "quantiles": 4},
    {"name": "taste", "cross": ["city", "genre"], "hash": {"modulus": 500}},
]
FEATURES = ["item", "hour", "price", "taste"]
USERS = pd.DataFrame({"user": range(300), "city": [f"city{n % 3}" for n in range(300)], "is_bot": np.arange(300) < 5})
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(60)], "genre": np.arange(60) % 3, "price": np.arange(60) + 0.5})


def clicks_of(day):
    """People click on the genre of their city."""
    rng = np.random.default_rng(day)
    users = rng.integers(300, size=2000)
    items = rng.integers(60, size=2000)
    columns = {
        "view": [f"{day}-{number}" for number in range(2000)],
        "user": users,
        "item": ITEMS["item"].to_numpy()[items],
        "shown": pd.Timestamp(2025, 1, day, tz="UTC") + pd.to_timedelta(rng.integers(86400, size=2000), "s"),
        "clicked": rng.random(2000) < np.where(users % 3 == items % 3, 0.7, 0.1),
    }
    return pd.DataFrame(columns)


def scores_of(batch, model):
    return 1 / (1 + np.exp(-sum(model[name][batch[name].values] for name in FEATURES)))


def train(loader):
    model = {name: np.zeros(loader.cardinalities[name]) for name in FEATURES}
    for batch in loader:
        errors = (scores_of(batch, model) - batch["clicked"].ravel()) * batch["weight"].ravel()
        for name in FEATURES:
            np.subtract.at(model[name], batch[name].values, 0.02 * errors)
    return model


def test_a_live_request_gets_the_offline_score(store, write):
    tables = {
        "users": write("users.parquet", USERS.to_parquet()),
        "items": write("items.csv", ITEMS.to_csv(index=False)),
    }

    def run_day(day, clicks):
        date = f"2025-01-0{day}"
        folder = write(f"log/dt={date}/part.parquet", clicks.to_parquet()).parent
        common = {"store": store, "partition": date}
        rows = feedmill.select_rows(folder.parent, sql=QUERY, tables=tables, parameters={"day": date}, **common)
        split = {"holdout": 0.2, "holdout_by": "user"}
        return feedmill.encode_slots(rows, spec={"slots": SLOTS}, instance_id="view", format="arrow", **split, **common)

    week = [run_day(day, clicks_of(day)) for day in range(1, 8)]
    with pytest.raises(CheckError, match=r"clicked\.mean"):
        run_day(8, clicks_of(8).assign(clicked=False))
    training = feedmill.Loader(week, 100)
    model = train(training)

    (holdout,) = feedmill.Loader(week, 10_000, split="holdout", shuffle=False)
    offline = scores_of(holdout, model)
    was_clicked = holdout["clicked"].ravel() == 1
    assert offline[was_clicked].mean() > offline[~was_clicked].mean() + 0.2
    views = pd.concat(map(clicks_of, range(1, 8))).merge(USERS).merge(ITEMS).set_index("view")
    trained_users = {user for batch in training for user in views.loc[batch["instance_id"], "user"]}
    live = views.loc[holdout["instance_id"]].drop(columns="clicked")
    assert not trained_users & set(live["user"])

    encoder = feedmill.SlotEncoder(training.state_dict()["source"], store)
    assert np.array_equal(scores_of(encoder.encode(live.to_dict("records")), model), offline)
