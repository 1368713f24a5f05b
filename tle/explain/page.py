"""The report as one HTML page, which needs no other file and runs no script."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from tle.explain import wording
from tle.explain.markup import Content, Markup, tag
from tle.explain.model import KernelEntry, Listing, Place, Remark, Report, TargetEntry, Usage
from tle.explain.picture import draw_memory

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_TONES = {
    **dict.fromkeys(["proved", "contiguous"], "good"),
    **dict.fromkeys(["undecided", "scalar fallback", "Ascend"], "warning"),
    **dict.fromkeys(["faulty", "refused"], "bad"),
}


def render_page(report: Report) -> str:
    title = f"tle explain {report.script}"
    style = Markup(resources.files("tle.explain").joinpath("page.css").read_text(encoding="utf-8"))
    links = [
        tag("li", tag("a", kernel.name, href=f"#kernel{index}"), " ", _tally(kernel))
        for index, kernel in enumerate(report.kernels)
    ]
    body = tag(
        "body",
        tag("h1", title),
        tag("pre.failure", f"The script stopped early: {report.failure}") if report.failure else None,
        tag("nav", tag("ul", links)) if links else tag("p", wording.NO_KERNELS),
        [tag("section", _kernel(kernel), id=f"kernel{index}") for index, kernel in enumerate(report.kernels)],
    )
    return "<!doctype html>\n" + tag(
        "html", tag("head", _HEAD, tag("title", title), tag("style", style)), body, lang="en"
    )


def _badge(word: str, text: str = "") -> Markup:
    return tag(f"span.badge.{_TONES.get(word, 'plain')}", text or word)


def _prose(sentence: str) -> list[str]:
    """Messages put names between backticks."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(sentence.split("`"))]


def _tally(kernel: KernelEntry) -> list[Markup]:
    counts = Counter(verdict.status for verdict in kernel.verdicts)
    return [_badge(status, f"{count} {status}") for status, count in sorted(counts.items())]


def _table(header: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div.scroll", tag("table", tag("tr", [tag("th", name) for name in header]), body))


def _remarks(remarks: Sequence[Remark], kernel: KernelEntry) -> Markup:
    items = [
        tag("li", tag("span.dim", wording.line(remark.place, kernel)), " ", _prose(remark.message))
        for remark in remarks
    ]
    return tag("ul.remarks", items)


def _kernel(kernel: KernelEntry) -> Iterator[Content]:
    yield tag("h2", kernel.name)
    yield tag("p.dim", wording.launch(kernel))
    yield tag("p.arguments", [(tag("code", f"{name}={value}"), " ") for name, value in kernel.arguments.items()])
    if kernel.is_faulty or kernel.unchecked:
        yield tag("p.failure", kernel.unchecked or wording.NOT_RUN)
    annotations = _annotations(kernel)
    yield [_listing(listing, annotations) for listing in kernel.listings]

    yield tag("h3", "Memory")
    yield [tag("div.target", _target(target, kernel)) for target in kernel.targets]

    for target in kernel.targets:
        if target.estimate:
            yield tag("h3", f"Time on {target.name}")
            yield tag("p", wording.estimate(target.estimate))
            yield _table(("Pipe", "Busy", "Lines"), wording.pipe_rows(target.estimate, kernel))

    yield tag("h3", "Accesses")
    rows = [
        (
            wording.line(access.place, kernel),
            wording.access(access),
            [_badge(access.pattern), _prose(access.reason)],
            tag("code", access.offset),
            tag("code", access.condition),
        )
        for access in kernel.accesses
    ]
    yield _table(("Place", "Access", "Pattern", "Offset", "Where"), rows)

    yield tag("h3", "Ascend portability")
    yield _remarks(kernel.portability or [Remark("No warnings.", None)], kernel)


def _annotations(kernel: KernelEntry) -> dict[Place | None, list[tuple[str, str]]]:
    """What to say under each line: a word for a badge, and a sentence."""
    found: dict[Place | None, list[tuple[str, str]]] = defaultdict(list)
    for access in kernel.accesses:
        found[access.place].append((access.pattern, f"{wording.access(access)}: {access.reason}"))
    for verdict in kernel.verdicts:
        found[verdict.place].append((verdict.status, verdict.message))
        for note in verdict.notes:
            found[note.place].append((verdict.status, note.message))
    for target in kernel.targets:
        for remark in target.remarks:
            found[remark.place].append((target.name, remark.message))
        # Temporaries would bury the source, and the table of each target lists them.
        for buffer in (each for each in target.buffers if each.placement != "temporary"):
            sentence = f"{buffer.name}, {wording.buffer_size(buffer)} of {buffer.space} ({wording.buffer_path(buffer)})"
            found[buffer.place].append((target.name, sentence))
        if target.problem:
            found[target.problem.place].append(("refused", f"{target.name}: {target.problem.message}"))
    for warning in kernel.portability:
        found[warning.place].append(("Ascend", warning.message))
    return found


def _listing(listing: Listing, annotations: dict[Place | None, list[tuple[str, str]]]) -> Markup:
    rows = []
    for number, code in enumerate(listing.lines, listing.first_line):
        notes = dict.fromkeys(annotations.get(Place(listing.file, number), ()))
        faulty = any(word == "faulty" for word, _ in notes)
        indent = f"margin-left: {len(code) - len(code.lstrip()) + 2}ch"
        below = [tag("div.note", _badge(word), tag("span", _prose(sentence)), style=indent) for word, sentence in notes]
        rows.append(tag("tr.faulty" if faulty else "tr", tag("th", str(number)), tag("td", tag("code", code), below)))
    caption = tag("caption", wording.file_and_line(Place(listing.file, listing.first_line)))
    return tag("div.scroll", tag("table.listing", caption, rows))


def _target(target: TargetEntry, kernel: KernelEntry) -> Iterator[Content]:
    yield tag("h4", target.name)
    if target.problem:
        yield tag("p.failure", f"{wording.line(target.problem.place, kernel)} {target.problem.message}".strip())
    elif not target.usage:
        yield tag("p.dim", "No on-chip buffers.")
    yield map(_usage, target.usage)
    yield _remarks(target.remarks, kernel)
    if target.buffers:
        rows = [
            (
                wording.line(each.place, kernel),
                each.name,
                each.space,
                wording.buffer_size(each),
                wording.buffer_path(each),
            )
            for each in target.buffers
        ]
        yield _table(("Place", "Buffer", "Space", "Size", "Path"), rows)
    pictures = [
        draw_memory(usage.space, buffers, usage.capacity, kernel.steps)
        for usage in target.usage
        if (buffers := [buffer for buffer in target.buffers if buffer.memory == usage.space and buffer.bytes])
    ]
    yield tag("div.pictures", pictures)


def _usage(usage: Usage) -> Markup:
    bar = None
    if usage.capacity:
        width = f"width: {min(1.0, usage.bytes / usage.capacity):.1%}"
        bar = tag("span.bar", tag("span.over" if usage.overflows else "span", style=width))
    return tag("div.usage", tag("b", usage.space), bar, wording.usage(usage))
