# Python's objects as pyconv.h's descriptors, and its statuses as exceptions.
from libc.string cimport memset

PASSES = tuple([c.pyconv_pass_name(<c.pyconv_pass>i).decode() for i in range(<int>c.PYCONV_PASSES)])
SLOTS = tuple([c.pyconv_slot_name(<c.pyconv_slot>i).decode() for i in range(<int>c.PYCONV_SLOTS)])


cdef list slots_with(unsigned bit, bint wanted):
    by_pass = []
    for pass_ in range(<int>c.PYCONV_PASSES):
        uses = [
            c.pyconv_slot_use(<c.pyconv_pass>pass_, <c.pyconv_slot>slot)
            for slot in range(<int>c.PYCONV_SLOTS)]
        by_pass.append(tuple([
            name for name, use in zip(SLOTS, uses) if use and bool(use & bit) == wanted]))
    return by_pass


REQUIRED_SLOTS = tuple(slots_with(c.PYCONV_OPTIONAL, False))
READ_SLOTS = tuple(slots_with(c.PYCONV_READ, True))
WRITTEN_SLOTS = tuple(slots_with(c.PYCONV_WRITTEN, True))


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
    if dtype.itemsize == 8:  # longdouble too, where NumPy counts that as float64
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


cdef class PackedWeights:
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

    cdef void describe(self, cnp.ndarray array, PackedWeights packed, c.pyconv_tensor *tensor):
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
        if packed is not None and self.slot == c.PYCONV_WEIGHT:
            tensor.frozen = packed.frozen


cdef int describe_all(list bindings, PackedWeights packed, c.pyconv_tensor *tensors) except -1:
    cdef Port port
    memset(tensors, 0, c.PYCONV_SLOTS * sizeof(tensors[0]))
    for port, array in bindings:
        if array is not None:
            port.describe(array, packed, &tensors[<int>port.slot])
    return 0
