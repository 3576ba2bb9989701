# Norms, on arrays or on raw addresses. Callers have checked shapes, types and alignment.
NORM_SLOTS = tuple([
    c.pyconv_norm_slot_name(<c.pyconv_norm_slot>i).decode()
    for i in range(<int>c.PYCONV_NORM_SLOTS)])


cdef class Norm:
    cdef c.pyconv_norm_problem problem
    cdef c.pyconv_options options
    cdef bint backward

    def __cinit__(
        self, cnp.dtype dtype, shape, *, bint backward=False, int64_t groups=0,
        statistics="measured", double eps=1e-5, int activation=0, double negative_slope=0.01,
        int threads=0, str isa=None,
    ):
        cdef c.pyconv_norm_problem *p = &self.problem
        cdef size_t scratch
        self.backward, self.options.threads = backward, threads
        p.dtype, p.rank, p.groups, p.eps = type_of(dtype), max(len(shape) - 2, 1), groups, eps
        p.n, p.c, p.size = shape[0], shape[1], [*shape[2:], 1, 1, 1][:3]
        p.statistics = <c.pyconv_statistics><int>("measured", "given", None).index(statistics)
        p.activation, p.negative_slope = <c.pyconv_activation>activation, negative_slope
        if isa is not None:  # for a name that lasts
            check(c.pyconv_choose_isa(isa.encode(), c.PYCONV_FLOAT32, &self.options.isa))
        check(c.pyconv_norm_scratch_size(p, &self.options, &scratch))

    cdef int run_on(self, const c.pyconv_tensor *tensors) except -1:
        cdef c.pyconv_status status
        with nogil:
            if self.backward:
                status = c.pyconv_norm_backward(
                    &self.problem, &self.options, tensors, &interruptible)
            else:
                status = c.pyconv_norm(&self.problem, &self.options, tensors, &interruptible)
        return check_run(status)

    def run(self, list bindings):
        cdef c.pyconv_tensor[<int>c.PYCONV_NORM_SLOTS] tensors
        cdef Port port
        memset(tensors, 0, sizeof(tensors))
        for port, array in bindings:
            port.describe(array, None, &tensors[<int>port.slot])
        self.run_on(tensors)


cdef class NormLaunch:
    cdef Norm norm
    cdef tuple slots
    cdef c.pyconv_tensor[<int>c.PYCONV_NORM_SLOTS] tensors

    def __cinit__(self, Norm norm not None, dict strides, wide=()):
        cdef c.pyconv_dtype own = norm.problem.dtype
        cdef c.pyconv_dtype real = own if own == c.PYCONV_FLOAT64 else c.PYCONV_FLOAT32
        self.norm, self.slots = norm, tuple([NORM_SLOTS.index(name) for name in strides])
        for slot, (name, steps) in zip(self.slots, strides.items()):
            is_wide = slot >= c.PYCONV_NORM_MEAN or name in wide
            self.tensors[<int>slot].dtype = real if is_wide else own
            self.tensors[<int>slot].strides = [*steps, 0, 0, 0, 0][:5]

    def __call__(self, *addresses):
        cdef c.pyconv_tensor[<int>c.PYCONV_NORM_SLOTS] tensors = self.tensors
        set_addresses(tensors, self.slots, addresses)
        self.norm.run_on(tensors)
