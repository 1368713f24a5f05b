"""The directive ``ratio-plot``: a bar chart of the table before it, so that each figure is written only once."""

import io

import matplotlib as mpl
from docutils import nodes
from docutils.parsers.rst import Directive
from matplotlib.figure import Figure


class Placeholder(nodes.Element):
    pass


class RatioPlot(Directive):
    """Its argument is the heading of a column whose cells look like ``1.25x``."""

    required_arguments = 1
    final_argument_whitespace = True

    def run(self):
        return [Placeholder(column=self.arguments[0])]


def draw(labels, ratios, title):
    figure = Figure(figsize=(8, 0.9 + 0.32 * len(labels)), layout="tight")
    axes = figure.subplots()
    axes.bar_label(axes.barh(labels, ratios), fmt="%.2fx", padding=3)
    axes.axvline(1, color="grey", linestyle="--")
    axes.set(xlabel=title, xlim=(0, max(ratios) * 1.15))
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
    app.connect("doctree-read", replace_placeholders)
