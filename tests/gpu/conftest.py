"""Fixtures for the tests that need an NVIDIA GPU. They fail without one, and use no network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from support.models import TinyModel

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session", autouse=True)
def driver_is_open():
    """An oracle opens it sooner or later, and that takes a little of the card that tests watch."""
    assert torch.cuda.is_available()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return TinyModel.make().write_folder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def cut_model(tmp_path_factory):
    """What cut_model.py makes of the real model: brought along, or cut from the hub's cache."""
    if "PLIMSOLL_CUT_MODEL" in os.environ:
        return Path(os.environ["PLIMSOLL_CUT_MODEL"])
    weights = try_to_load_from_cache(REAL_MODEL, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"run 'plimsoll pull {REAL_MODEL}' first, or set PLIMSOLL_CUT_MODEL")
    folder = tmp_path_factory.mktemp("cut")
    script = Path(__file__).with_name("cut_model.py")
    subprocess.run([sys.executable, script, Path(weights).parent, folder], check=True)
    return folder
