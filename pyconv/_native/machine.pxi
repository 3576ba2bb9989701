# What belongs to no handle: ISAs, threads, the process's settings and bare kernels.
MAX_THREADS = c.PYCONV_MAX_THREADS


def isa_obstacles():
    obstacles = {}
    while c.pyconv_isa_name(len(obstacles)):
        name = c.pyconv_isa_name(len(obstacles))
        obstacles[name.decode()] = text_or_none(c.pyconv_isa_obstacle(name))
    return obstacles


def choose_isa(str isa, cnp.dtype dtype):
    cdef const char *chosen
    if isa is None:
        check(c.pyconv_choose_isa(NULL, type_of(dtype), &chosen))
    else:
        check(c.pyconv_choose_isa(isa.encode(), type_of(dtype), &chosen))
    return chosen.decode()


def describe_cpu():
    cdef c.pyconv_cpu_info cpu = c.pyconv_describe_cpu()
    return {
        "model": cpu.model.decode(errors="replace").strip(),
        "family": cpu.family,
        "model_number": cpu.model_number,
        "l1_bytes": cpu.l1_bytes,
        "l2_bytes": cpu.l2_bytes,
    }


def get_num_threads():
    return c.pyconv_get_num_threads()


def set_num_threads(int threads):
    check(c.pyconv_set_num_threads(threads))


def usual_threads():
    return c.usual_threads()


def set_usual_threads(int threads):
    c.set_usual_threads(threads)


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
        status = c.pyconv_vnni_transpose(
            name, cnp.PyArray_DATA(to), cnp.PyArray_DATA(source), count, rows, cols)
    check(status)


def peak_fma(str isa, cnp.dtype dtype, int threads, int64_t rounds):
    cdef double flops
    cdef c.pyconv_status status
    cdef c.pyconv_dtype element = type_of(dtype)
    isa_name = isa.encode()
    cdef const char *name = isa_name
    with nogil:
        status = c.pyconv_peak_fma(name, element, threads, rounds, &flops)
    check(status)
    return flops
