"""Fixtures for tests that run the built program."""

import os
from pathlib import Path

import pytest

from support.models import TinyModel

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def corpus():
    """Other people's templates and vocabularies, which are kept outside the project."""
    if "PLIMSOLL_CORPUS" not in os.environ:
        pytest.skip("PLIMSOLL_CORPUS is not set")
    return Path(os.environ["PLIMSOLL_CORPUS"])


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A random Llama with a byte-level tokenizer, a ChatML template and a context of 4,096."""
    return TinyModel.make().write_folder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def real_model():
    """The folder of a real chat model, downloaded on first use."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))
