"""Embeddings and scores on a GPU, against transformers."""

import pytest

from support import embedding_checks
from support.encoders import TinyEncoder
from support.several import plan_of


@pytest.mark.parametrize("case", embedding_checks.ENCODER_CASES)
def test_encoder(case, tmp_path):
    embedding_checks.check_encoder(case, tmp_path, "cuda")


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_reranker(family, tmp_path):
    embedding_checks.check_reranker(family, tmp_path, "cuda")


def test_decoder(tmp_path):
    embedding_checks.check_decoder(tmp_path, "cuda")


def test_a_context_longer_than_any_bucket_is_planned(tmp_path):
    model = TinyEncoder("bert", max_position_embeddings=2**18).write_folder(tmp_path)
    assert plan_of(model, "--context", 2**18, device="cuda")["batch_tokens"] == 2**18
