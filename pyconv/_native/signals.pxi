# Ctrl-C during a pass. The main thread runs Python's signal handlers between blocks of work,
# and an exception from one stops the pass.
import os
import threading

from cpython.exc cimport PyErr_CheckSignals


cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()

cdef unsigned long main_thread = threading.main_thread().ident
cdef list interruptions = []


def adopt_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=adopt_main_thread)


cdef int is_interrupted(void *_) noexcept nogil:
    if PyThread_get_thread_ident() != main_thread:
        return False
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            interruptions.append(error)
            return True
    return False


cdef c.pyconv_runner interruptible
interruptible.should_stop, interruptible.poll_seconds = is_interrupted, 0.05


cdef int check_run(c.pyconv_status status) except -1:
    if status != c.PYCONV_OK and interruptions and PyThread_get_thread_ident() == main_thread:
        raise interruptions.pop()
    return check(status)
