import sys

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "pretrained: downloads a model; run with -m pretrained")


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Dynamo refuses to compile one function, such as a module's call, more than eight times."""
    yield
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()
