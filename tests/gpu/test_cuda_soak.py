"""The soak on a real card, where the driver's own use of host memory counts too."""

import pytest

from support.soaking import soak
from support.workload import FLAGS, TOOL_FLAGS


@pytest.mark.parametrize(
    "flags",
    [
        ("--device", "cuda"),
        ("--device", "cuda", "--deterministic"),
        ("--device", "cuda", "-ngl", 1, "--stream-weights", 8, "--threads", 2),
    ],
)
def test_the_soak_passes(tiny_model, flags):
    report = soak(tiny_model, *FLAGS, *TOOL_FLAGS, *flags, "--requests", 1500)
    assert report["failures"] == {}
    assert report["gpu"]["start_bytes"] == report["gpu"]["final_bytes"] > 0
