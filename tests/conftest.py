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
