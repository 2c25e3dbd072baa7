from pathlib import Path

import pytest
import typer

from tolman import TolmanError, read_scenarios
from tolman.cli import app, flags
from tolman.judging.scenarios import as_scenarios


@pytest.fixture
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("days.csv").write_text("site;price\nKöln;1.250\n", "cp1252")
    return ({"site": "Köln", "price": 1250},)


def test_every_command_that_takes_a_table_has_the_flags_for_reading_it():
    commands = typer.main.get_command(app).commands
    names = [{x.name for x in each.params} for each in commands.values()]
    names += [{x.name for x in each.params} for each in commands["bandit"].commands.values()]
    taking = [each for each in names if each & {"data", "scenarios", "logs"}]
    assert len(taking) >= 9
    assert all({"encoding", "decimal_comma", "timezone", "missing"} <= each for each in taking)


def test_the_flags_reach_the_data_and_the_scenarios(days):
    given = {"data": "log.csv", "scenarios": "days.csv", "encoding": "cp1252"}
    _, options = flags.read_run("bc", "CartPole-v1", None, None, given | {"decimal_comma": True})
    assert options.scenarios == days
    assert options.data_args == {"encoding": "cp1252", "decimal_comma": True}


def test_the_flags_add_to_a_settings_file(days):
    Path("run.toml").write_text('scenarios = { data = "days.csv", encoding = "cp1252" }')
    given = {"decimal_comma": True}
    assert flags.read_run("ppo", "CartPole-v1", Path("run.toml"), None, given)[1].scenarios == days


def test_a_flag_with_no_table_is_refused():
    with pytest.raises(TolmanError, match="--timezone says how a table was saved"):
        flags.read_options({"timezone": "UTC", "scenarios": None})


def test_python_is_told_where_the_options_go(days):
    with pytest.raises(TolmanError, match=r"encoding='cp1252'.*tolman\.read_scenarios"):
        as_scenarios("days.csv")
    assert read_scenarios("days.csv", encoding="cp1252", decimal_comma=True) == list(days)
