# What pyconv.jax gives to XLA: the handler, and the attribute of each call.
from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport strncpy


cdef extern from "handler.h":
    ctypedef struct xla_tensor:
        c.pyconv_slot slot
        int64_t origin
        c.pyconv_tensor layout

    ctypedef struct xla_call:
        c.pyconv_problem problem
        c.pyconv_pass pass_ "pass"
        c.pyconv_algorithm algorithm
        int threads
        char[20] isa
        char[120] config
        xla_tensor[3] tensors

    void *xla_handler(void *frame)


def xla_handler_capsule():
    return PyCapsule_New(<void *>xla_handler, NULL, NULL)


def xla_attribute(geometry, c.pyconv_pass pass_, list tensors, int threads, str isa,
                  c.pyconv_algorithm algorithm, str config):
    cdef xla_call call
    cdef xla_tensor *tensor
    memset(&call, 0, sizeof(call))
    fill_problem(&call.problem, geometry)
    call.pass_, call.algorithm, call.threads = pass_, algorithm, threads
    strncpy(call.isa, isa.encode(), sizeof(call.isa) - 1)
    strncpy(call.config, config.encode(), sizeof(call.config) - 1)
    for i in range(3):
        slot, dtype, origin, strides, block = tensors[i]
        tensor = &call.tensors[i]
        tensor.slot, tensor.origin = <c.pyconv_slot><int>SLOTS.index(slot), origin * dtype.itemsize
        tensor.layout.dtype = type_of(dtype)
        tensor.layout.strides = [*strides, 0, 0][:5]
        tensor.layout.blocks[0][0].size, tensor.layout.blocks[0][0].stride = block
    return (<char *>&call)[:sizeof(call)]
