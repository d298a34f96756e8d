import pytest
from kernelgrove.generate.authors.model import endpoint

from .asking import KEY


@pytest.fixture(autouse=True)
def _quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_DELAY_S", 0.01)
    monkeypatch.setattr(endpoint, "TRIES", 6)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
