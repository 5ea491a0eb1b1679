"""OpInfo, against the list of known gaps. An entry that gets better must leave the list too."""

import pytest

from tests.helpers import ROOT
from tools.checks import opinfo

# The conformance tool runs them all, which takes hours.
SAMPLES = 1
QUARTERS = 4
# All of float32, and a different quarter of each other sweep on the device.
PARTS = sorted(
    {("float32", part) for part in range(QUARTERS)}
    | {(sweep, at % QUARTERS) for at, sweep in enumerate(opinfo.DTYPES + opinfo.FORMS)}
)
# One entry for each kind of loop nest that IREE has to compile.
THROUGH_IREE = {
    "float32": "sort nn.functional.conv_transpose2d linalg.solve fft.rfft2 scatter_reduce.amax",
    "gradients": "nn.functional.grid_sample nn.functional.max_pool2d",
    "int64": "cumsum remainder",
    "bool": "index_put",
    "bfloat16": "nn.functional.layer_norm",
    "float64": "tan",
    "complex64": "pow",
    "promoted": "clamp",
    "symbolic": "topk",
}


def known_fallbacks(sweep):
    """The file has a sweep's name in brackets, and then its entries."""
    text = (ROOT / "tests" / "opinfo_gaps.txt").read_text()
    return set(text.partition(f"[{sweep}]")[2].partition("[")[0].split())


@pytest.mark.parametrize(("sweep", "part"), PARTS)
@pytest.mark.slow
def test_only_known_entries_fall_back_and_none_fails(sweep, part, allow_fallback):
    names, known = opinfo.entries_for(sweep), known_fallbacks(sweep)
    assert known <= set(names)
    known |= known_fallbacks("new in torch 2.14") & set(names)
    surprises = {
        name: verdict
        for name in sorted({*names[part::QUARTERS], *known})
        if (verdict := opinfo.check(name, sweep, SAMPLES)).state
        != ("fallback" if name in known else "native")
    }
    assert not surprises


@pytest.mark.parametrize(
    ("sweep", "name"),
    [(sweep, name) for sweep, names in THROUGH_IREE.items() for name in names.split()],
)
def test_an_entry_through_iree(sweep, name, compiled):
    verdict = opinfo.check(name, sweep, SAMPLES)
    assert verdict.state == "native", verdict.note
