"""Runs with or without JAX."""

from support import run_python

WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
try:
    import pyconv.jax
except ModuleNotFoundError as error:
    print(error)
"""


def test_without_jax_the_import_says_what_to_install():
    assert "pip install jax" in run_python("-c", WITHOUT_JAX)


def test_pyconv_alone_does_not_load_jax():
    assert run_python("-c", "import sys, pyconv; print('jax' in sys.modules)") == "False\n"
