import gzip

import duckdb
import numpy as np
import pandas as pd
import pytest

from tolman import TolmanError
from tolman.bandit.logs.reading import read_log
from tolman.tables.columns import Categories

CLEAN = "action,reward,propensity,town\n007,1,0.5,Zürich\n7,0,0.25,Oslo\n#1,2.5,0.125,Oslo\n"
ROWS = [("007", 1, 0.5, "Zürich"), ("7", 0, 0.25, "Oslo"), ("#1", 2.5, 0.125, "Oslo")]
COLUMNS = ["action", "reward", "propensity", "town"]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read(log, **layout):
    return read_log(log, layout)


def values(column):
    return (
        [column.names[code] for code in column.codes] if isinstance(column, Categories) else column
    )


def rows(log, **layout):
    found = read(log, **{"context": "town", **layout})
    actions, contexts = values(Categories(found.actions, found.names)), found.contexts.values()
    return list(
        zip(actions, found.rewards, found.propensities, *map(values, contexts), strict=True)
    )


@pytest.fixture
def write(tmp_path):
    def write(text, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        SEMICOLONS,
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace("\n", ",\n").rstrip(),
        CLEAN.replace("action,reward", '" Action ", REWARD'),
        CLEAN.replace("007,1", '"007",TRUE'),
        "\ufeff" + CLEAN,
        "Clicks, March\n" + CLEAN,
        "Clicks,,,\n,,,\n" + CLEAN + ',,,\n"","","",""\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_rows(text, write):
    assert rows(write(text)) == ROWS


def test_skipped_lines_are_counted_aloud(write):
    path = write("Clicks,,,\n" + CLEAN + ",,,\n,,,\n")
    assert read(path).warnings == (
        f"Lines above the header skipped in {path}: 1.",
        f"Lines of empty cells skipped in {path}: 2.",
    )


def test_every_format_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(ROWS, columns=COLUMNS)
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    with duckdb.connect() as database:
        database.from_df(frame).to_parquet(str(tmp_path / "log.parquet"))
    (tmp_path / "log.CSV.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for log in frame, *tmp_path.iterdir():
        assert rows(log) == ROWS
    assert rows(tmp_path) == ROWS * 3


def test_files_with_columns_in_another_order_are_read_together_once_each(write):
    first, second = write(CLEAN), write("Town,propensity,reward,action\nRome,1,3,x\n", "b.csv")
    assert rows([first, second, first]) == [*ROWS, ("x", 3, 1, "Rome")]
    with pytest.raises(TolmanError, match=r"in row 1 of .*b\.csv"):
        rows([first, write("action,reward,propensity,town\nx,1,0,Rome\n", "b.csv")])


@pytest.mark.parametrize(
    ("text", "encoding", "message", "cure"),
    [
        (CLEAN, "cp1252", "--encoding cp1252", {"encoding": "cp1252"}),
        (CLEAN, "utf-16", "--encoding utf-16", {"encoding": "utf-16"}),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_cures_it(text, encoding, message, cure, write):
    path = write(text, encoding=encoding)
    with pytest.raises(TolmanError, match=message):
        rows(path)
    assert rows(path, **cure) == ROWS


def test_a_point_among_decimal_commas_is_not_guessed_at(write):
    with pytest.raises(TolmanError, match=r"'1\.250' in row 3"):
        rows(write(SEMICOLONS.replace("2,5", "1.250")))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", CLEAN.replace("007,1,", "007,"), "Line 2 of .* header's 4 cells"),
        ("log.csv", "Title\n\n" + CLEAN.replace("0.25", "0,25"), "Line 5 of .* decimal comma"),
        ("log.csv", CLEAN.replace("Zürich", '"Zürich'), 'Line 2 of .* unmatched "'),
        ("log.csv", CLEAN.replace("0.25", ""), "'propensity' is empty in row 2"),
        ("log.csv", CLEAN.replace("\n7,0", "\n7,NaN"), "'reward' is 'NaN' in row 2"),
        ("log.csv", CLEAN.replace("\n7,", "\n,"), "'action' is empty in row 2"),
        ("log.csv", CLEAN.replace("reward", "rewards"), "Did you mean 'rewards'"),
        ("log.csv", "action,reward,propensity,town,town\na,1,1,x,y", "2 columns named 'town'"),
        ("log.csv", CLEAN.splitlines()[0], "has no decisions"),
        ("log.csv", "", "is empty"),
        ("log.jsonl", '{"action": 1}\n{"action": \n{}\n', "Row 2 of .* is not a JSON object"),
        ("log.parquet", CLEAN, "Cannot read .*log.parquet"),
        ("log.csv.gz", CLEAN, "Cannot read .*log.csv.gz"),
        ("log.xlsx", CLEAN, "Cannot read .*log.xlsx"),
        ("log.ods", CLEAN, "Save it as xlsx"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(name, text, message, write):
    with pytest.raises(TolmanError, match=message):
        rows(write(text, name))


def test_only_local_files_and_tables_are_logs(tmp_path):
    for log, message in [
        (tmp_path / "gone.csv", "There is no file or folder"),
        (tmp_path, "holds no table"),
        (3.5, "Cannot read the float"),
    ]:
        with pytest.raises(TolmanError, match=message):
            read(log)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_names_are_never_taken_for_sql_or_patterns(suffix, tmp_path):
    names = ["a'); DROP TABLE cells; --", 'b" FROM "x', "$path/~0*", "#1, [c]"]
    for stem, data in ("it's [1]", ROWS), ("it's 1", ROWS[:1]):
        frame, path = pd.DataFrame(data, columns=names), tmp_path / f"{stem}.{suffix}"
        if suffix == "parquet":
            with duckdb.connect() as database:
                database.from_df(frame).to_parquet(str(path))
        else:
            text = frame.to_json(orient="records", lines=True)
            path.write_text(frame.to_csv() if suffix == "csv" else text, encoding="utf-8")
    layout = dict(zip(["action", "reward", "propensity", "context"], names, strict=True))
    assert rows(tmp_path / f"it's [1].{suffix}", **layout) == ROWS


def with_column(name, cells):
    return pd.DataFrame({"action": "a b", "reward": 1, "propensity": 0.5, name: cells})


@pytest.mark.parametrize(
    "listed", [["a b", "007"], '["007","a b"]', "['a b', '007']", "[a b, 007]", "007 | a b | 007"]
)
def test_candidates_may_be_spelled_in_several_ways(listed):
    log = read(with_column("candidates", [listed]))
    assert log.names == ["a b", "007"]
    assert log.candidates.mask(np.arange(1), 2).all()


def test_an_action_that_was_not_on_offer_is_refused():
    with pytest.raises(TolmanError, match=r"row 2 .* must list the action taken"):
        read(with_column("candidates", ["a b|c", "c|d"]))


def test_a_context_is_numbers_unless_it_holds_words_codes_or_is_declared():
    def context(cells, **layout):
        return values(read(with_column("x", cells), context="x", **layout).contexts["x"])

    np.testing.assert_array_equal(context(["1e3", "N/A", None, "-2"]), [1000, np.nan, np.nan, -2])
    assert context(["02134", "90210"]) == ["02134", "90210"]
    assert context(["NA", "EU", "1"]) == ["NA", "EU", "1"]
    assert context([3, 4], categorical="X") == ["3", "4"]


@pytest.mark.parametrize("cells", [["5%", "6%"], ["$5", "€6"], [*"123456789", "1O"]])
def test_dressed_or_damaged_numbers_do_not_turn_into_categories(cells):
    with pytest.raises(TolmanError, match=r"plain numbers.*--categorical 'x'"):
        read(with_column("x", cells), context="x")


def test_a_pattern_never_takes_in_the_outcome():
    assert list(read(with_column("x", [1]).assign(y=2), context="*").contexts) == ["x", "y"]


def test_an_exact_name_settles_which_of_two_spellings_is_meant():
    assert read(with_column("Reward", [5]), reward="Reward").rewards == [5]
    with pytest.raises(TolmanError, match="2 columns named 'REWARD'"):
        read(with_column("Reward", [5]), reward="REWARD")


def test_a_copy_in_a_hidden_folder_is_not_counted_again(tmp_path):
    folder = tmp_path / ".logs"
    for name in "may/log.csv", "may/.ipynb_checkpoints/log-checkpoint.csv", ".log.csv":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(CLEAN, "utf-8")
    assert rows(folder) == ROWS
