import pytest

from support import oracle, sampling
from support.server import Server


@pytest.fixture(scope="module")
def pair(tiny_model):
    with Server(tiny_model, "--context", 256) as server:
        yield server, oracle.load_reference(tiny_model)


@pytest.mark.parametrize("settings", sampling.FILTERS, ids=str)
def test_draws_follow_the_filtered_distribution(pair, settings):
    sampling.check_distribution(*pair, settings)


@pytest.mark.parametrize("settings", sampling.PENALTIES, ids=str)
def test_penalties(pair, settings):
    sampling.check_penalties(*pair, settings)
