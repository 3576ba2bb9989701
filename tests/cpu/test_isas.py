import numpy as np
import pytest
from support import every_isa

import pyconv

KNOWN = ["amx", "avx512_bf16", "avx512", "avx2", "neon", "generic"]
PROBLEM = pyconv.Problem((1, 16, 8, 8), (16, 16, 3, 3))
ONES = np.ones(4, np.float32)


def test_the_best_isa_comes_first_and_is_the_default():
    isas = pyconv.available_isas()
    assert set(isas) <= set(KNOWN)
    assert isas[-1] == "generic"
    assert f"isa {isas[0]}," in pyconv.Handle(PROBLEM).explain()


@every_isa
def test_an_isa_can_be_named(isa):
    assert pyconv.Handle(PROBLEM, isa=isa).explain().count(f"isa {isa},") == 3


@pytest.mark.parametrize("cap", KNOWN)
def test_max_isa_caps_dispatch(cap, monkeypatch):
    monkeypatch.delenv("PYCONV_MAX_ISA", raising=False)
    usable = pyconv.available_isas()
    for isa in usable:
        pyconv.conv(ONES, ONES, isa=isa)  # what this caches must not outlive the change
    monkeypatch.setenv("PYCONV_MAX_ISA", cap)
    left = [isa for isa in usable if KNOWN.index(isa) >= KNOWN.index(cap)]
    assert pyconv.available_isas() == left
    assert f"isa {left[0]}," in pyconv.Handle(PROBLEM).explain()
    for isa in set(KNOWN) - set(left):
        with pytest.raises(ValueError, match=f"isa '{isa}' is not available"):
            pyconv.conv(ONES, ONES, isa=isa)


def test_a_misspelled_cap_is_refused(monkeypatch):
    monkeypatch.setenv("PYCONV_MAX_ISA", "avx3")
    for call in (pyconv.available_isas, lambda: pyconv.conv(ONES, ONES)):
        with pytest.raises(ValueError, match="PYCONV_MAX_ISA is 'avx3'"):
            call()
