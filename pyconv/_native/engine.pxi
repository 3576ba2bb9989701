# Handles, and the ways to run one. Callers have checked each array's shape, type and alignment.
cdef enum:
    MAX_PLANS = 160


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
    cdef readonly PackedWeights packed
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
        check(c.pyconv_bind_runner(self.handle, &interruptible))
        self.bound = {}

    def __dealloc__(self):
        c.pyconv_handle_destroy(self.handle)

    cpdef bind(self, list bindings, PackedWeights packed):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] by_slot, tensors
        cdef c.pyconv_slot[<int>c.PYCONV_SLOTS] slots
        cdef int count = len(bindings)
        describe_all(bindings, packed, by_slot)
        bound, kept_packed = self.bound.copy(), self.packed
        for i in range(count):
            slots[i] = (<Port>bindings[i][0]).slot
            tensors[i] = by_slot[<int>slots[i]]
            bound[slots[i]] = bindings[i][1]
            if slots[i] == c.PYCONV_WEIGHT:
                kept_packed = packed
        # No Python code may run between these steps, so the old references outlive them.
        _replaced = self.bound, self.packed
        check(c.pyconv_bind_many(self.handle, count, slots, tensors))
        self.bound, self.packed = bound, kept_packed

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
        check_run(status)

    def execute_thread(self, c.pyconv_pass pass_, int start_thread, int tid, bint accumulate):
        cdef c.pyconv_status status
        with nogil:
            status = c.pyconv_execute_thread(
                self.handle, pass_, start_thread, tid, accumulate * c.PYCONV_ACCUMULATE)
        check_run(status)

    cpdef execute_with(self, c.pyconv_pass pass_, list bindings, PackedWeights packed,
                       bint accumulate):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_status status
        describe_all(bindings, packed, tensors)
        with nogil:
            status = c.pyconv_run(
                self.handle, pass_, tensors, accumulate * c.PYCONV_ACCUMULATE, &interruptible)
        check_run(status)

    def explain(self, c.pyconv_pass pass_, list bindings, PackedWeights packed):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_plan_info info
        describe_all(bindings, packed, tensors)
        check(c.pyconv_explain(self.handle, pass_, tensors, &info))
        return plan_of(&info)

    def list_plans(self, c.pyconv_pass pass_, list bindings, PackedWeights packed):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors
        cdef c.pyconv_plan_info[MAX_PLANS] infos
        cdef int count
        describe_all(bindings, packed, tensors)
        check(c.pyconv_list_plans(self.handle, pass_, tensors, infos, MAX_PLANS, &count))
        return [plan_of(&infos[i]) for i in range(min(count, MAX_PLANS))]


cdef int set_addresses(c.pyconv_tensor *tensors, tuple slots, tuple addresses) except -1:
    cdef size_t address
    for i in range(len(slots)):
        address = addresses[i]
        # To C, NULL is a tensor left out, and not one without elements.
        tensors[<int>slots[i]].data = <void *>address if address else <void *>tensors
    return 0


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

    def __call__(self, *addresses, PackedWeights packed=None, bint accumulate=False):
        cdef c.pyconv_tensor[<int>c.PYCONV_SLOTS] tensors = self.tensors
        cdef c.pyconv_status status
        set_addresses(tensors, self.slots, addresses)
        if packed is not None:
            tensors[<int>c.PYCONV_WEIGHT].frozen = packed.frozen
        with nogil:
            status = c.pyconv_run(
                self.engine.handle, self.pass_, tensors, accumulate * c.PYCONV_ACCUMULATE,
                &interruptible)
        check_run(status)
