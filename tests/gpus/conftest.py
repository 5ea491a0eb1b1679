import pytest

from tests.gpus.standin_card import Card


@pytest.fixture
def card(standin):
    """The stand-in in this process, with a fault forgotten afterwards."""
    card = Card(standin)
    yield card
    card.driver.cuDevicePrimaryCtxReset(0)
