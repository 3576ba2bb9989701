# New arrays for results, on memory that the library keeps for reuse.
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_INCREF, PyTypeObject


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *)

cdef enum:
    MAX_AXES = 9  # five, and two levels of blocks on two of them
    POOLED_BYTES = 16 * 1024  # from here on, alignment gains more than a base object costs


cdef class PooledMemory:
    cdef void *data
    cdef size_t size

    # NumPy lets an array become writeable again only if its base exports a writeable buffer.
    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    def __dealloc__(self):
        c.pyconv_free(self.data)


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


cpdef new_array(tuple shape, tuple strides, cnp.dtype dtype):
    """A dense array whose memory, unless it is small, is aligned and, if large, touched before."""
    cdef size_t size = dtype.itemsize
    cdef PooledMemory memory
    for length in shape:
        size *= <size_t>length
    if size < POOLED_BYTES:
        return array_at(NULL, None, shape, strides, dtype)
    memory = PooledMemory.__new__(PooledMemory)
    memory.data, memory.size = c.pyconv_allocate(size), size
    if not memory.data:
        raise MemoryError(f"could not allocate {size} bytes for a result of shape {shape}")
    return array_at(memory.data, memory, shape, strides, dtype)
