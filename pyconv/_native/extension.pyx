"""Thin bindings over pyconv.h. They are one module, so that the C library is linked once."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from . cimport capi as c

cnp.import_array()

include "descriptors.pxi"
include "signals.pxi"
include "engine.pxi"
include "norm.pxi"
include "machine.pxi"
include "results.pxi"
include "key.pxi"
include "call.pxi"
include "xla.pxi"
