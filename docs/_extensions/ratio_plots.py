"""Bar charts that are drawn from tables, so that each figure is written only once."""

import io
import re
import textwrap
from pathlib import Path

import matplotlib as mpl
from docutils import nodes
from docutils.parsers.rst import Directive
from matplotlib.figure import Figure

README = Path(__file__).parents[2] / "README.md"


class Placeholder(nodes.Element):
    pass


class RatioPlot(Directive):
    """Plots the table before it. Its argument is the heading of a column whose cells look like ``1.25x``."""

    required_arguments = 1
    final_argument_whitespace = True

    def run(self):
        return [Placeholder(column=self.arguments[0])]


class HeadlinePlot(Directive):
    """Plots the rows of the README's tables that have a ratio. The two cells before it name the kernel and the peer."""

    def run(self):
        self.state.document.settings.env.note_dependency(README)
        text = re.sub(r"`|\*\*", "", README.read_text(encoding="utf-8"))
        rows = re.findall(r"^\| (.+?) \| (.+?) \| (\d+\.\d+)x \|", text, re.MULTILINE)
        if not rows:
            raise self.error("the README has no table row of the form `| kernel | peer | 1.25x |`")
        labels = [f"{textwrap.fill(kernel, 60)}\nagainst {peer}" for kernel, peer, _ in rows]
        svg = draw(labels, [float(ratio) for *_, ratio in rows], "Speed as a multiple of the peer's")
        return [nodes.raw("", svg, format="html")]


def draw(labels, ratios, title):
    lines = max(label.count("\n") for label in labels) + 1
    figure = Figure(figsize=(8, 0.9 + (0.14 + 0.18 * lines) * len(labels)), layout="tight")
    axes = figure.subplots()
    axes.bar_label(axes.barh(labels, ratios), fmt="%.2fx", label_type="center", color="white")
    axes.axvline(1, color="grey", linestyle="--")
    axes.set(xlabel=title, xlim=(0, max(*ratios, 1) * 1.05))
    axes.invert_yaxis()
    picture = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": title}):
        figure.savefig(picture, format="svg")
    return "<svg style='max-width: 100%; height: auto'" + picture.getvalue().partition("<svg")[2]


def replace_placeholders(app, document):
    for placeholder in list(document.findall(Placeholder)):
        table = placeholder.previous_sibling()
        headings, *rows = ([cell.astext() for cell in row] for row in table.findall(nodes.row))
        column = headings.index(placeholder["column"])
        ratios = [float(row[column].removesuffix("x")) for row in rows]
        svg = draw([row[0] for row in rows], ratios, placeholder["column"])
        placeholder.replace_self(nodes.raw("", svg, format="html"))


def setup(app):
    app.add_directive("ratio-plot", RatioPlot)
    app.add_directive("headline-plot", HeadlinePlot)
    app.connect("doctree-read", replace_placeholders)
