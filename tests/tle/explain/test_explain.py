"""`tle explain` on small scripts."""

import json
import sys
from html.parser import HTMLParser

import pytest

import tle
import tle_codegen.analysis
from tle.explain import main
from tle_codegen.target import get_target

SCRIPT = """\
import sys
import torch, triton, triton.language as tl
import tle.dsa.ascend as dsa

@triton.jit
def tile(base, rows, WIDTH: tl.constexpr):
    return base + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]

@triton.jit
def gather(table, indices, out, count, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * 8 + tl.arange(0, 8)  # </code><script>alert("x")</script>
    index = tl.load(indices + rows * 2, rows < count, other=0)
    first = dsa.alloc([8, WIDTH], tl.float32, dsa.UB)
    dsa.copy(tile(table, index, WIDTH), first)
    second = dsa.to_buffer(dsa.to_tensor(first) * 2, dsa.UB)
    dsa.copy(second, tile(out, rows, WIDTH))

width = int(sys.argv[1])
for rows in map(int, sys.argv[2:]):
    out = torch.zeros(rows, width)
    gather[(2,)](torch.ones(5, width), torch.zeros(32, dtype=torch.int32), out, rows, width)
    print("sum", int(out.sum()))
"""


@pytest.fixture
def explain(tmp_path, capsys):
    def run(*arguments, source=SCRIPT, targets=("cpu",)):
        script = tmp_path / "script.py"
        script.write_text(source)
        status = main([str(script), *(f"--target={target}" for target in targets), *arguments])
        return status, capsys.readouterr().out

    return run


def test_the_report_covers_memory_accesses_and_verdicts(explain):
    status, text = explain("--", "64", "16", targets=("Ascend910B4", "cuda:90"))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert (status, lines[0]) == (0, "sum 2048")
    assert any(line.startswith("Ascend910B4: UB ") and " of 192 KiB" in line for line in lines)
    assert any(line.startswith("line 13 first UB 2 KiB registers: ") for line in lines)
    assert any(line.startswith("line 12 load indices [8] strided ") for line in lines)
    assert "line 14 copy_in table [8, 64] row gather along axis 0, `index` (line 12) is read from memory" in lines
    assert "line 16 proved the copy_out stays inside `out` of shape [16, 64]" in lines
    assert any(line.startswith("line 14 undecided ") for line in lines)


def test_the_text_lists_every_buffer_but_only_the_largest_temporaries(explain, monkeypatch):
    monkeypatch.setattr("tle.explain.text._LISTED_TEMPORARIES", 0)
    (kernel,) = json.loads(explain("--json", "--", "64", "16", targets=["Ascend910B4"])[1])["kernels"]
    count = sum(buffer["placement"] != "buffer" for buffer in kernel["targets"][0]["buffers"])
    text = explain("--", "64", "16", targets=["Ascend910B4"])[1]
    assert f"and {count} more of at most" in text and "buffer: 8x64xf32" in text and "tensor: " not in text


def test_a_faulty_launch_is_reported_and_not_run(explain):
    status, text = explain("--", "64", "16", "15", "16")
    assert (status, text.splitlines()[:3]) == (1, ["sum 2048", "sum 0", "sum 2048"])
    assert "launched 3 times" in text
    assert "program [1], element [7, 0] writes offset 960, outside `out` of shape [15, 64]" in text


def test_json_is_all_that_is_printed(explain):
    (kernel,) = json.loads(explain("--json", "--", "64", "15")[1])["kernels"]
    assert [access["pattern"] for access in kernel["accesses"]] == ["strided", "row gather", "contiguous"]
    assert [verdict["status"] for verdict in kernel["verdicts"]] == ["proved", "undecided", "faulty"]
    assert (kernel["verdicts"][2]["program"], kernel["verdicts"][2]["lane"]) == ([1], [7, 0])
    lifetimes = [[kernel["steps"][step] for step in buffer["lifetime"]] for buffer in kernel["targets"][0]["buffers"]]
    assert lifetimes == [[14, 15], [15, 16]]
    assert [listing["first_line"] for listing in kernel["listings"]] == [10, 6]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_source_as_text(explain, tmp_path):
    explain("--html", "--", "64", "15")
    page = Page((tmp_path / "script.html").read_text())
    assert '# </code><script>alert("x")</script>' in page.text
    assert "writes offset 960" in page.text and "first, 2 KiB" in page.text
    assert "svg" in page.tags and "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)


def test_the_page_puts_each_remark_beside_its_line(explain, tmp_path):
    explain("--html", "--", "64", "16", targets=["cuda:90"])
    text = Page((tmp_path / "script.html").read_text()).text
    assert text.index("def gather(") < text.index("it spills nothing") < text.index("rows = tl.program_id")


PIPELINED = """\
import torch, triton, triton.language as tl
from tle import dsa

@triton.jit
def causal(a, out, n):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    for start in dsa.pipeline(0, n, 64, num_stages=3):
        tile = dsa.alloc([64, 64], tl.float16, dsa.L1)
        dsa.copy(a + (start + rows) * 64 + columns, tile)
        scores = tl.dot(dsa.to_tensor(tile), dsa.to_tensor(tile))
        tl.store(out + (start + rows) * 64 + columns, tl.where(columns <= rows + start, scores, 0.0))

causal[(1,)](torch.ones(256, 64).half(), torch.empty(256, 64), 256)
"""


def test_each_copy_has_its_own_address_and_a_broadcast_is_no_padding(explain):
    (kernel,) = json.loads(explain("--json", source=PIPELINED, targets=["Ascend910B4", "cuda:90"])[1])["kernels"]
    for target in kernel["targets"]:
        used = {usage["space"]: usage["bytes"] for usage in target["usage"]}
        assert max(buffer["copies"] for buffer in target["buffers"]) == 3
        for buffer in target["buffers"]:
            assert len(set(buffer["addresses"])) == buffer["copies"]
            assert max(buffer["addresses"]) + buffer["bytes"] <= used[buffer["memory"]]
            assert "64xi32, of which" not in buffer["reason"]


def test_html_before_the_script_does_not_overwrite_it(tmp_path, capsys):
    script = tmp_path / "empty.py"
    script.write_text("pass")
    assert main(["--html", str(script)]) == 0
    assert script.read_text() == "pass"
    assert (
        "launched no kernel" in capsys.readouterr().out
        and "launched no kernel" in script.with_suffix(".html").read_text()
    )


def test_a_kernel_that_does_not_fit_is_a_line_in_the_report(explain):
    status, text = explain("--json", "--", "8192", "16", targets=["Ascend910B4"])
    (target,) = json.loads(text)["kernels"][0]["targets"]
    assert status == 0 and "bytes of UB" in target["problem"]["message"]
    assert any(usage["bytes"] > usage["capacity"] for usage in target["usage"])


def test_missing_extras_are_lines_in_the_report(explain, monkeypatch):
    def missing():
        raise tle.SetupError("the vendor's compiler is not installed")

    monkeypatch.setattr(get_target("Ascend910B4"), "fingerprint", missing)
    monkeypatch.setitem(sys.modules, "tle_codegen.analysis.solver", None)
    monkeypatch.delattr(tle_codegen.analysis, "solver", raising=False)
    status, text = explain("--", "64", "16", targets=["Ascend910B4"])
    assert status == 0
    for expected in ("compiler is not installed", "UB 4 KiB of 192 KiB", "pip install z3-solver"):
        assert expected in text


def test_a_script_that_fails_still_gets_its_report(explain):
    status, text = explain("--", "64", "16", "many")
    assert status == 1 and "gather  (script.py:10" in text and "stopped early: ValueError" in text


def test_elements_masked_off_before_the_tensor_are_a_portability_warning(explain):
    source = """\
import torch, triton, triton.language as tl, tle

@tle.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], [], cache_results=False)
@triton.jit
def shift(x, out, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    values = tl.load(x + index - 3, (index >= 3) & (index < 10), other=0.0)
    tl.store(out + index, values, index < 10)

shift[(1,)](torch.ones(10), torch.ones(10))
"""
    (kernel,) = json.loads(explain("--json", source=source)[1])["kernels"]
    assert [each["place"]["line"] for each in kernel["portability"] if "point outside" in each["message"]] == [7]
    assert kernel["launches"] == 1, "the autotuner's trials are left out"


@pytest.mark.parametrize("arguments", [["missing.py"], [__file__, "--target=tpu"], [__file__, "--html", __file__]])
def test_bad_arguments_are_usage_errors(arguments):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert raised.value.code == 2
