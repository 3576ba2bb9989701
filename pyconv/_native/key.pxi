# Keys of the cache of signatures: all that one depends on, written so that different calls never
# read the same. A tuple would be slower, and would not tell stride=(1, 1) from (1.0, True).
import numpy as np

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND
from libc.stdlib cimport getenv
from libc.string cimport memcpy, strlen


cdef enum:
    KEY_BYTES = 2048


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
