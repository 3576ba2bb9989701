import os

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on the clock.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def isolated_environment(tmp_path_factory):
    """The tests neither read nor write the tuning file of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYCONV_TUNING_FILE", os.fspath(tmp_path_factory.mktemp("tuning") / "t.json"))
        patch.delenv("PYCONV_DISABLE", raising=False)
        yield


@pytest.fixture
def tuning_path(tmp_path, monkeypatch):
    """A tuning file of the test's own, not yet written."""
    path = tmp_path / "cache" / "tuning.json"
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(path))
    return path


@pytest.fixture
def suite(tmp_path):
    """A file of two small layers."""
    lines = (
        "name count n c k groups input kernel stride pad_before pad_after dilation",
        "wide 3 2 16 24 1 12x10 3x3 1x1 1x1 1x1 1x1",
        "uneven[b] 1 1 6 4 2 31 4 2 3 0 2",
    )
    path = tmp_path / "layers.tsv"
    path.write_text("".join(line.replace(" ", "\t") + "\n" for line in lines))
    return path
