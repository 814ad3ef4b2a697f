"""How results find their views, and how one table is drawn in each medium."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import graphprof
from graphprof.results.result import Result
from graphprof.results.views import VIEWS, view
from graphprof.views.markdown import table as markdown
from graphprof.views.markdown.text import escaped
from graphprof.views.tables.report import KERNELS
from graphprof.views.text import printable, short_name

MARKUP = st.text("a `|*_[]()<>&\\~!#$@:/\n", min_size=1).filter(str.strip)


def test_every_view_in_the_table_loads():
    for name, row in VIEWS.items():
        assert all(view(type(name, (), {})(), medium) for medium in row)


def test_a_type_with_no_view_is_an_error():
    @dataclass(repr=False)
    class Stranger(Result):
        traces: tuple = ()

    with pytest.raises(graphprof.GraphprofError, match="a Stranger has no terminal view"):
        str(Stranger())


@pytest.mark.slow
def test_an_unpickled_report_prints_in_a_fresh_process(whitespace):
    code = "import pickle, sys; print(ascii(str(pickle.load(sys.stdin.buffer))))"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(whitespace), capture_output=True, check=True)
    assert done.stdout.decode().strip() == ascii(str(whitespace))


def rendered(text):
    """The inline tokens of each paragraph or table cell, as (type, text)."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]


@given(name=MARKUP)
def test_a_name_stays_one_cell_of_text_in_markdown(whitespace, name):
    (device,) = whitespace.traces[0].devices
    cells = rendered(markdown.draw(KERNELS, replace(device, top_kernels=(replace(device.top_kernels[0], name=name),))))
    assert [cell[0][1] for cell in cells[:5]] == ["Kernel", "Time", "Share", "Calls", "Each"]
    assert len(cells) == 10 and cells[5] == [("code_inline", printable(short_name(name)))]


@given(MARKUP)
def test_escaped_text_holds_no_markup(text):
    assert rendered(f"a {escaped(text)} a") == [[("text", f"a {printable(text)} a")]]
