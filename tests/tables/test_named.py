import json
from datetime import UTC, datetime

import duckdb
import pandas as pd
import pytest

from tolman import TolmanError
from tolman.bandit import DecisionLog, LinUCB
from tolman.bandit.logs.reading import read_log
from tolman.tables.columns import as_values
from tolman.tables.named import NamedColumns
from tolman.tables.opening import open_table

USERS = [{"age": 42, "home": {"city": "Oslo"}}, {"age": 7, "home": {"city": None}}, None]
FRAME = pd.DataFrame({"action": "a", "reward": 1, "propensity": 1, "user": USERS})


def contexts(log, **layout):
    return {name: as_values(each) for name, each in read_log(log, layout).contexts.items()}


def test_a_nested_context_is_flattened_from_every_source(tmp_path):
    FRAME.to_csv(tmp_path / "python.csv")
    FRAME.assign(user=[each and json.dumps(each) for each in USERS]).to_csv(tmp_path / "json.csv")
    FRAME.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    with duckdb.connect() as database:
        database.from_df(FRAME).to_parquet(str(tmp_path / "log.parquet"))
    log = DecisionLog(tmp_path / "served")
    for user in USERS:
        log.record({"user": user}, LinUCB(1).choose(), time=datetime(2020, 1, 1, tzinfo=UTC))
    for source in FRAME, *tmp_path.iterdir():
        found = contexts(source, context="user")
        assert found == {"user.age": [42, 7, None], "user.home.city": ["Oslo", None, None]}


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ("*", ["user.age", "user.home.city"]),
        ("user.home", ["user.home.city"]),
        ("user.a*", ["user.age"]),
        ("USER.Age", ["user.age"]),
    ],
)
def test_part_of_a_nest_is_chosen_by_name_or_pattern(context, expected):
    assert [name.lower() for name in contexts(FRAME, context=context)] == expected


def test_a_nest_is_found_whatever_the_case_of_its_column():
    assert contexts(FRAME.rename(columns=str.upper), context="user")["user.age"] == [42, 7, None]


def test_a_nested_number_may_be_declared_a_name():
    assert contexts(FRAME, context="user", categorical="user.age")["user.age"] == ["42", "7", None]


def test_a_nested_key_that_no_row_has_is_refused():
    with pytest.raises(TolmanError, match=r"no column 'user\.aeg'. Did you mean 'user\.age'"):
        contexts(FRAME, context="user.aeg")


def test_a_pattern_gives_numbered_columns_in_the_order_of_their_numbers():
    with open_table(FRAME.assign(x10=1, x2=2, x1=3)) as table:
        assert NamedColumns(table).expand("x*") == ["x1", "x2", "x10"]
