"""Each format has a folder and a row, and the layers below know none of them."""

import re

import pytest

from essessey_rx._formats.table import FORMATS, Format
from tests.helpers import ROOT

PACKAGE = ROOT / "essessey_rx"


def folder_of(name):
    return PACKAGE / "_formats" / name.replace("-", "_")


def test_each_folder_has_a_row():
    folders = {path.parent for path in (PACKAGE / "_formats").glob("[a-z]*/__init__.py")}
    assert folders == set(map(folder_of, FORMATS))


@pytest.mark.parametrize("name", FORMATS)
def test_a_row_takes_each_field_from_the_file_of_that_name(name):
    for field, value in FORMATS[name]._asdict().items():
        if value:
            file = "write_stream" if value is FORMATS[name].write_stream else field  # one dialect is both
            assert getattr(value, "__module__", value.__name__).endswith(f"._formats.{folder_of(name).name}.{file}")
            assert getattr(value, "format", getattr(value, "name", name)) == name
    unlisted = [f for f in Format._fields if not getattr(FORMATS[name], f) and (folder_of(name) / f"{f}.py").exists()]
    # Our own stream is read back by reassemble(), which is not a Provider.
    assert unlisted == (["read_stream"] if name == "essessey" else [])


@pytest.mark.parametrize("layer", ["_util", "_model", "_rules", "_framing", "_engine", "_formats/_base"])
def test_no_lower_layer_names_a_format(layer):
    words = {name.replace("-", ".?") if name == "ag-ui" else name.partition("-")[0] for name in FORMATS} - {"essessey"}
    paths = list((PACKAGE / layer).glob("*.py"))
    # One error message gives an operator as an example.
    sources = {path.name: path.read_text().replace("such as openai_chat()", "") for path in paths}
    assert paths and [name for name, text in sources.items() if re.search("|".join(words), text, re.IGNORECASE)] == []
