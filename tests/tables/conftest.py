import pytest

from tolman.tables.named import NamedColumns
from tolman.tables.opening import open_table


@pytest.fixture
def saved(tmp_path):
    """The path of a file that holds this text. A data frame passes unchanged."""

    def saved(table, name="t.csv"):
        if not isinstance(table, str):
            return table
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(table, "utf-8")
        return tmp_path / name

    return saved


@pytest.fixture
def read_x(saved):
    """What `reader` makes of the column `x`, with all the other columns loaded beside it."""

    def read_x(reader, table, **options):
        with open_table(saved(table), ["x"], options) as opened:
            columns = NamedColumns(opened)
            columns.add(["x", *columns.usable])
            columns.load()
            return reader(columns["x"])

    return read_x
