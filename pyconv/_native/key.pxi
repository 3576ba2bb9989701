# Keys of the cache of signatures: all that one depends on, written so that different calls never
# read the same. A tuple would be slower, and would not tell stride=(1, 1) from (1.0, True).
from collections.abc import Mapping

import numpy as np

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport uint64_t
from libc.stdlib cimport getenv
from libc.string cimport memcpy, strlen


cdef enum:
    KEY_BYTES = 2048


cdef struct Key:
    size_t length  # past KEY_BYTES for a call that has no key
    char[KEY_BYTES] text


cdef inline void put_byte(Key *key, unsigned char byte) noexcept:
    if key.length < KEY_BYTES:
        key.text[key.length] = byte
    key.length += 1


cdef inline void put_number(Key *key, char tag, uint64_t number) noexcept:
    """Seven bits to a byte, since hashing a key takes longer than writing it."""
    put_byte(key, tag)
    while number >= 128:
        put_byte(key, number | 128)
        number >>= 7
    put_byte(key, number)


cdef inline void put(Key *key, char tag, const void *data, size_t size) noexcept:
    put_number(key, tag, size)
    if key.length + size <= KEY_BYTES:
        memcpy(&key.text[key.length], data, size)
    key.length += size


cdef inline void put_sizes(Key *key, const cnp.npy_intp *sizes, int count) noexcept:
    put_number(key, b"[", count)
    for i in range(count):
        put_number(key, b"i", sizes[i])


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
        put_number(key, b"c", 2 if value is None else value is True)
    elif type(value) is int:
        put_number(key, b"i", PyLong_AsLongLongAndOverflow(value, &overflow))
        key.length += KEY_BYTES * (overflow != 0)
    elif isinstance(value, str) and PyUnicode_KIND(value) == 1:
        put(key, b"s", PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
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
    elif isinstance(value, (cnp.generic, cnp.ndarray)) and value.dtype.kind in "biuf":
        put_number(key, b"a", isinstance(value, cnp.ndarray))
        put_option(key, value.tolist())
    elif isinstance(value, Mapping):
        put_number(key, b"{", 0)
        put_option(key, list(value.items()))
    else:
        key.length += KEY_BYTES
    return 0


def options_key(*options):
    cdef Key key
    key.length = 0
    put_option(&key, options)
    put_environment(&key)
    return key.text[:key.length] if key.length <= KEY_BYTES else object()
