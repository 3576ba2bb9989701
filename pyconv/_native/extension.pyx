"""Thin bindings over pyconv.h, and the loops over a function call's arguments.

An Engine's callers have checked each array's shape, type and alignment.
"""

import numpy as np

cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF, PyTypeObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND
from libc.stdint cimport int64_t
from libc.stdlib cimport getenv
from libc.string cimport memcpy, memset, strlen

from . cimport capi as c

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *)

cdef enum:
    MAX_AXES = 9  # five, and two levels of blocks on two of them
    MAX_PLANS = 160
    KEY_BYTES = 2048
    POOLED_BYTES = 16 * 1024  # from here on, alignment gains more than a base object costs

MAX_THREADS = c.PYCONV_MAX_THREADS


cdef int check(c.pyconv_status status) except -1:
    if status == c.PYCONV_OK:
        return 0
    error = {
        c.PYCONV_INVALID_VALUE: ValueError,
        c.PYCONV_INVALID_TYPE: TypeError,
        c.PYCONV_OUT_OF_MEMORY: MemoryError,
    }.get(status, RuntimeError)
    raise error(c.pyconv_last_error().decode(errors="replace"))


cdef c.pyconv_dtype type_of(cnp.dtype dtype):
    if dtype.type_num == cnp.NPY_FLOAT32:
        return c.PYCONV_FLOAT32
    if dtype.type_num == cnp.NPY_FLOAT64:
        return c.PYCONV_FLOAT64
    return c.PYCONV_FLOAT16 if dtype.type_num == cnp.NPY_FLOAT16 else c.PYCONV_BFLOAT16


cdef str text_or_none(const char *text):
    return text.decode() if text else None


cdef int fill_problem(c.pyconv_problem *p, geometry) except -1:
    memset(p, 0, sizeof(p[0]))
    p.dtype = type_of(geometry.dtype)
    p.rank = len(geometry.input)
    p.n, p.c, p.k, p.groups = geometry.n, geometry.c, geometry.k, geometry.groups
    p.transposed, p.matrix_columns = geometry.transposed, geometry.matrix_columns
    p.activation, p.negative_slope = geometry.activation_code, geometry.negative_slope
    for axis in range(p.rank):
        p.input[axis], p.kernel[axis] = geometry.input[axis], geometry.kernel[axis]
        p.stride[axis], p.dilation[axis] = geometry.stride[axis], geometry.dilation[axis]
        p.pad_before[axis], p.pad_after[axis] = geometry.padding[axis]
        p.output_padding[axis] = geometry.output_padding[axis]
    return 0


def output_size(geometry):
    cdef c.pyconv_problem problem
    cdef int64_t[3] size
    fill_problem(&problem, geometry)
    check(c.pyconv_output_size(&problem, size))
    return tuple([size[axis] for axis in range(problem.rank)])


cdef class Forms:
    cdef c.pyconv_frozen *frozen

    def __cinit__(self):
        self.frozen = c.pyconv_frozen_create()
        if not self.frozen:
            raise MemoryError

    def __dealloc__(self):
        c.pyconv_frozen_destroy(self.frozen)


cdef class Port:
    cdef c.pyconv_slot slot
    cdef int[5] axes
    cdef int[2][2] block_axes

    def __cinit__(self, int slot, axes, block_axes):
        self.slot = <c.pyconv_slot>slot
        self.axes = [*axes, -1, -1, -1, -1, -1][:5]
        self.block_axes = [[*levels, -1, -1][:2] for levels in block_axes]

    cdef void describe(self, cnp.ndarray array, Forms forms, c.pyconv_tensor *tensor):
        cdef int64_t size = cnp.PyArray_ITEMSIZE(array)
        cdef int i, axis
        tensor.data = cnp.PyArray_DATA(array)
        tensor.dtype = type_of(array.descr)
        for i in range(5):
            if self.axes[i] >= 0:
                tensor.strides[i] = cnp.PyArray_STRIDE(array, self.axes[i]) // size
        for i in range(4):
            axis = self.block_axes[i // 2][i % 2]
            if axis >= 0:
                tensor.blocks[i // 2][i % 2].size = cnp.PyArray_DIM(array, axis)
                tensor.blocks[i // 2][i % 2].stride = cnp.PyArray_STRIDE(array, axis) // size
        if forms is not None and self.slot == c.PYCONV_WEIGHT:
            tensor.frozen = forms.frozen


cdef int describe_all(list bindings, Forms forms, c.pyconv_tensor *tensors) except -1:
    cdef Port port
    memset(tensors, 0, c.PYCONV_SLOTS * sizeof(tensors[0]))
    for port, array in bindings:
        if array is not None:
            port.describe(array, forms, &tensors[<int>port.slot])
    return 0


cdef dict plan_of(const c.pyconv_plan_info *info):
    return {
        "solver": text_or_none(info.solver),
        "isa": text_or_none(info.isa),
        "reason": text_or_none(info.reason),
        "config": text_or_none(info.config),
        "scratch_bytes": info.scratch_bytes,
        "threads": info.threads,
        "tasks": info.tasks,
        "cycles": info.cycles,
    }


cdef class Engine:
    cdef c.pyconv_handle *handle
    cdef readonly dict bound  # these keep the memory alive that the handle points to
    cdef readonly Forms forms
    cdef object scratch

    def __cinit__(self, geometry, int threads, str isa, int algorithm, dict configs):
        cdef c.pyconv_problem problem
        cdef c.pyconv_options options
        fill_problem(&problem, geometry)
        memset(&options, 0, sizeof(options))
        isa_name = isa.encode()
        texts = {pass_: config.encode() for pass_, config in configs.items()}
        options.threads, options.isa = threads, isa_name
        options.algorithm = <c.pyconv_algorithm>algorithm
        for pass_, text in texts.items():
            options.config[<int>pass_] = text
        check(c.pyconv_handle_create(&problem, &options, &self.handle))
        self.bound = {}

    def __dealloc__(self):
        c.pyconv_handle_destroy(self.handle)

    def bind(self, list bindings, Forms forms):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] by_slot, tensors
        cdef c.pyconv_slot[<int>c.PYCONV_SLOTS] slots
        cdef int count = len(bindings)
        describe_all(bindings, forms, by_slot)
        bound, kept_forms = self.bound.copy(), self.forms
        for i in range(count):
            slots[i] = (<Port>bindings[i][0]).slot
            tensors[i] = by_slot[<int>slots[i]]
            bound[slots[i]] = bindings[i][1]
            if slots[i] == c.PYCONV_WEIGHT:
                kept_forms = forms
        # No Python code may run between these steps, so the old references outlive them.
        _replaced = self.bound, self.forms
        check(c.pyconv_bind_many(self.handle, count, slots, tensors))
        self.bound, self.forms = bound, kept_forms

    def bind_scratch(self, cnp.ndarray scratch):
        if scratch is None:
            check(c.pyconv_bind_scratch(self.handle, NULL, 0))
        else:
            check(c.pyconv_bind_scratch(
                self.handle, cnp.PyArray_DATA(scratch), cnp.PyArray_NBYTES(scratch)))
        self.scratch = scratch

    def scratch_size(self, c.pyconv_pass pass_):
        cdef size_t size
        check(c.pyconv_scratch_size(self.handle, pass_, &size))
        return size

    def execute(self, c.pyconv_pass pass_, bint accumulate):
        cdef c.pyconv_status status
        with nogil:
            status = c.pyconv_execute(self.handle, pass_, accumulate * c.PYCONV_ACCUMULATE)
        check(status)

    def execute_thread(self, c.pyconv_pass pass_, int start_thread, int tid, bint accumulate):
        cdef c.pyconv_status status
        with nogil:
            status = c.pyconv_execute_thread(
                self.handle, pass_, start_thread, tid, accumulate * c.PYCONV_ACCUMULATE)
        check(status)

    cpdef execute_with(self, c.pyconv_pass pass_, list bindings, Forms forms, bint accumulate):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_status status
        describe_all(bindings, forms, tensors)
        with nogil:
            status = c.pyconv_execute_with(
                self.handle, pass_, tensors, accumulate * c.PYCONV_ACCUMULATE)
        check(status)

    def explain(self, c.pyconv_pass pass_, list bindings, Forms forms):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_plan_info info
        describe_all(bindings, forms, tensors)
        check(c.pyconv_explain(self.handle, pass_, tensors, &info))
        return plan_of(&info)

    def list_plans(self, c.pyconv_pass pass_, list bindings, Forms forms):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_plan_info[MAX_PLANS] infos
        cdef int count
        describe_all(bindings, forms, tensors)
        check(c.pyconv_list_plans(self.handle, pass_, tensors, infos, MAX_PLANS, &count))
        return [plan_of(&infos[i]) for i in range(min(count, MAX_PLANS))]


cdef class Launch:
    cdef Engine engine
    cdef c.pyconv_pass pass_
    cdef tuple slots
    cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors

    def __cinit__(self, Engine engine, c.pyconv_pass pass_, cnp.dtype dtype, dict strides):
        self.engine, self.pass_, self.slots = engine, pass_, tuple(strides)
        for slot, steps in strides.items():
            self.tensors[<int>slot].dtype = type_of(dtype)
            self.tensors[<int>slot].strides = [*steps, 0, 0, 0, 0][:5]

    def __call__(self, *addresses):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors = self.tensors
        cdef c.pyconv_status status
        cdef size_t address
        for i in range(len(self.slots)):
            address = addresses[i]
            # To C, NULL is a tensor left out, and not one without elements.
            tensors[<int>self.slots[i]].data = <void *>address if address else <void *>tensors
        with nogil:
            status = c.pyconv_execute_with(self.engine.handle, self.pass_, tensors, 0)
        check(status)


cdef class PooledMemory:
    cdef void *data
    cdef size_t size

    # NumPy lets an array become writeable again only if its base exports a writeable buffer.
    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    def __dealloc__(self):
        c.pool_give(c.POOL_RESULTS, self.data)


cdef array_at(void *data, owner, tuple shape, tuple strides, cnp.dtype dtype):
    """With NULL for `data`, NumPy allocates."""
    cdef cnp.npy_intp[MAX_AXES] sizes, steps
    for axis in range(len(shape)):
        sizes[axis], steps[axis] = shape[axis], strides[axis]
    Py_INCREF(dtype)  # the array takes a reference over
    array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, len(shape), sizes, steps, data,
        cnp.NPY_ARRAY_WRITEABLE if data else 0, NULL)
    if data:
        cnp.set_array_base(array, owner)
    return array


cdef empty(tuple shape, tuple strides, cnp.dtype dtype):
    """A dense array whose memory, unless it is small, is aligned and, if large, touched before."""
    cdef size_t size = dtype.itemsize
    cdef PooledMemory memory = PooledMemory.__new__(PooledMemory)
    for length in shape:
        size *= <size_t>length
    if size >= POOLED_BYTES:
        memory.data, memory.size = c.pool_take(c.POOL_RESULTS, size), size
        if not memory.data:
            raise MemoryError(f"could not allocate {size} bytes for a result of shape {shape}")
    return array_at(memory.data, memory, shape, strides, dtype)


# All that a signature depends on, written so that different calls never read the same.
# A tuple would be slower, and would not tell stride=(1, 1) from (1.0, True).
cdef struct Key:
    size_t length  # past KEY_BYTES for a call that has no key
    char[KEY_BYTES] text


cdef inline void put(Key *key, char tag, const void *data, size_t size) noexcept:
    cdef size_t at = key.length
    key.length += 3 + size
    if key.length <= KEY_BYTES:
        key.text[at], key.text[at + 1], key.text[at + 2] = tag, size & 255, size >> 8
        memcpy(&key.text[at + 3], data, size)


cdef inline void put_number(Key *key, char tag, int64_t number) noexcept:
    put(key, tag, &number, sizeof(number))


cdef inline void put_variable(Key *key, const char *name) noexcept:
    cdef const char *text = getenv(name)
    put(key, b"e", text if text else name, strlen(text) if text else 0)


cdef inline void put_environment(Key *key) noexcept:
    put_variable(key, "PYCONV_MAX_ISA")
    put_variable(key, "PYCONV_DISABLE")
    put_variable(key, "PYCONV_TUNING_FILE")


cdef inline void put_dtype(Key *key, cnp.dtype dtype) noexcept:
    put_number(key, dtype.byteorder, dtype.type_num)


cdef int put_option(Key *key, value) except -1:
    cdef int overflow = 0
    cdef double real
    if key.length > KEY_BYTES:  # which also ends the descent into a list that holds itself
        pass
    elif value is None or value is True or value is False:
        put_number(key, b"c", -1 if value is None else value is True)
    elif type(value) is int:
        put_number(key, b"i", PyLong_AsLongLongAndOverflow(value, &overflow))
        key.length += KEY_BYTES * (overflow != 0)
    elif isinstance(value, str) and PyUnicode_KIND(value) == 1:
        put(key, b"s", PyUnicode_DATA(value), len(value))
    elif isinstance(value, float):
        real = value
        put(key, b"f", &real, sizeof(real))
    elif isinstance(value, (tuple, list)):
        put_number(key, b"(", len(value))
        for entry in value:
            put_option(key, entry)
    elif isinstance(value, cnp.dtype):
        put_dtype(key, value)
    elif isinstance(value, type) and issubclass(value, cnp.generic):
        put_number(key, b"t", 0)
        put_dtype(key, np.dtype(value))
    elif isinstance(value, (cnp.integer, cnp.ndarray)) and value.dtype.kind in "iu":
        put_number(key, b"a", 0)
        put_option(key, value.tolist())
    else:
        key.length += KEY_BYTES
    return 0


def options_key(*options):
    cdef Key key
    key.length = 0
    put_option(&key, options)
    put_environment(&key)
    return key.text[:key.length] if key.length <= KEY_BYTES else object()


cdef bint is_usable(array, dtype, int flags):
    return (
        isinstance(array, cnp.ndarray)
        and cnp.PyArray_CHKFLAGS(array, flags)
        and cnp.PyArray_EquivTypes((<cnp.ndarray>array).descr, <cnp.dtype>dtype)
    )


cdef class BaseCall:
    """Interpreted, these loops would take several times as long as a small convolution."""

    cdef Engine engine
    cdef c.pyconv_pass pass_
    cdef public bint accumulate
    cdef readonly list bindings, results
    cdef public tuple copy_back
    cdef readonly dict arrays
    cdef public Forms forms

    def __init__(self, pass_, dict arguments, shape, out_dtypes, bint accumulate, threads,
                 tuple options, model=None):
        self.pass_, self.accumulate = pass_, accumulate
        self.arrays, self.bindings, self.results, self.copy_back = {}, [], [], ()
        for name, value in arguments.items():
            if type(value) is cnp.ndarray:
                self.arrays[name] = value
            elif value is not None or name in ("x", "w", "dy", "matrix"):
                self.arrays[name] = value = self.as_operand(name, value)
            if model is None:
                model = value
        settings = (shape, out_dtypes, threads)
        key = self.key_of(model, settings, options)
        signature = self.signatures.get(key) or self.new_signature(
            key, pass_, model, *settings, *options)
        engine_for, threads, inputs, results, form_key, wide = <tuple>signature
        self.engine = engine_for(threads or c.pyconv_get_num_threads())
        for result in <tuple>results:
            self.bind_result(<tuple>result, arguments)
        for each in <tuple>inputs:
            name, port, dtype = <tuple>each
            array = self.arrays[name]
            if not is_usable(array, dtype, cnp.NPY_ARRAY_ALIGNED):
                array = self.converted(name, dtype, form_key)
            self.bindings.append((port, array))
        if wide is not None:
            self.bind_wide_sums(wide, pass_, shape, threads, options)

    cdef bytes key_of(self, cnp.ndarray model, tuple settings, tuple options):
        cdef Key key
        cdef cnp.ndarray array
        key.length = 0
        put_number(&key, b"p", self.pass_)
        for name, value in self.arrays.items():
            array = value if isinstance(value, cnp.ndarray) else value._array  # of a Frozen
            put_option(&key, name)
            put_dtype(&key, array.descr)
            put(&key, b"a", array.shape, array.ndim * sizeof(cnp.npy_intp))
        put(&key, b"m", model.strides, model.ndim * sizeof(cnp.npy_intp))
        put(&key, b"m", model.shape, model.ndim * sizeof(cnp.npy_intp))
        put_option(&key, settings)
        put_option(&key, options)
        put_environment(&key)
        return key.text[:key.length] if key.length <= KEY_BYTES else None

    cdef bind_result(self, tuple result, dict arguments):
        name, port, dtype, written, shape, strides = result
        out = target = arguments.get(name)
        if out is None and self.accumulate:
            raise ValueError("accumulate=True needs out, the array to add to")
        if out is None:
            out = target = empty(shape, strides, dtype)
        if not is_usable(out, written, cnp.NPY_ARRAY_BEHAVED):
            target = self.substitute(name, out, written)
            self.copy_back += ((out, target),)
        self.results.append(out)
        self.bindings.append((port, target))

    def check_plan(self):
        self.engine.explain(self.pass_, self.bindings, self.forms)

    def run(self):
        self.engine.execute_with(self.pass_, self.bindings, self.forms, self.accumulate)
        for out, target in self.copy_back:
            self.store(out, target)
        return self.results


def isa_obstacles():
    obstacles = {}
    while c.pyconv_isa_name(len(obstacles)):
        name = c.pyconv_isa_name(len(obstacles))
        obstacles[name.decode()] = text_or_none(c.pyconv_isa_obstacle(name))
    return obstacles


def choose_isa(str isa, cnp.dtype dtype):
    cdef const char *chosen
    if isa is None:
        check(c.chosen_isa(NULL, type_of(dtype), &chosen))
    else:
        check(c.chosen_isa(isa.encode(), type_of(dtype), &chosen))
    return chosen.decode()


def describe_cpu():
    cdef const c.cpu *cpu = c.this_cpu()
    return {
        "model": cpu.model.decode(errors="replace").strip(),
        "family": cpu.family,
        "model_number": cpu.model_number,
        "l1_bytes": cpu.l1_bytes,
        "l2_bytes": cpu.l2_bytes,
        "openmp": c.has_threads(),
    }


def get_num_threads():
    return c.pyconv_get_num_threads()


def set_num_threads(int threads):
    check(c.pyconv_set_num_threads(threads))


def set_flush_subnormals(bint on):
    c.pyconv_set_flush_subnormals(on)


def release_memory():
    c.pyconv_release_memory()


def vnni_transpose(str isa, cnp.ndarray to, cnp.ndarray source, int64_t count, int64_t rows,
                   int64_t cols):
    cdef c.pyconv_status status
    isa_name = isa.encode()
    cdef const char *name = isa_name
    with nogil:
        status = c.vnni_transpose(
            name, cnp.PyArray_DATA(to), cnp.PyArray_DATA(source), count, rows, cols)
    check(status)


def burn(str isa, cnp.dtype dtype, int threads, int64_t rounds):
    cdef double flops
    cdef c.pyconv_status status
    cdef c.pyconv_dtype element = type_of(dtype)
    isa_name = isa.encode()
    cdef const char *name = isa_name
    with nogil:
        status = c.burn(name, element, threads, rounds, &flops)
    check(status)
    return flops
