# The loops over the arguments of a function call, and of a handle's `bind`.
cdef frozenset ARRAYS = frozenset(("x", "dy", "w", "matrix", "bias", "residual", "out", "bias out"))


cdef extern from "numpy/arrayobject.h":
    object plain_view "PyArray_View"(cnp.ndarray, void *, void *)


cdef bint is_usable(array, dtype, int flags):
    return (
        isinstance(array, cnp.ndarray)
        and cnp.PyArray_CHKFLAGS(array, flags)
        and cnp.PyArray_EquivTypes((<cnp.ndarray>array).descr, <cnp.dtype>dtype)
    )


cdef bint has_shape(cnp.ndarray array, tuple shape):
    if array.ndim != len(shape):
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != <Py_ssize_t>shape[axis]:
            return False
    return True


def bind_checked(Engine engine, tuple needs, checked, PackedWeights packed, *values):
    cdef list bindings = []
    for i in range(len(values)):
        value = values[i]
        if value is ...:
            continue
        slot, port, shape, dtype, written = <tuple>needs[i]
        flags = cnp.NPY_ARRAY_BEHAVED if written else cnp.NPY_ARRAY_ALIGNED
        is_plain = type(value) is cnp.ndarray
        if is_plain and is_usable(value, dtype, flags) and has_shape(value, shape):
            value = plain_view(value, NULL, NULL)
        elif value is not None:
            value = checked(slot, value)
        bindings.append((port, value))
    engine.bind(bindings, packed)


cdef class BaseCall:
    """Interpreted, these loops would take several times as long as a small convolution."""

    cdef Engine engine
    cdef c.pyconv_pass pass_
    cdef public bint accumulate
    cdef readonly list bindings, results
    cdef public tuple copy_back
    cdef readonly dict arrays
    cdef public PackedWeights packed

    def __init__(self, pass_, dict arguments, model=None):
        self.pass_, self.accumulate = pass_, arguments.get("accumulate")
        self.arrays, self.bindings, self.results, self.copy_back = {}, [], [], ()
        key = self.read(arguments, model)
        signature = (<dict>self.signatures).get(key)
        if signature is None:
            signature = self.new_signature(key, pass_, arguments, model)
        engine_for, threads, inputs, results, packing_key, wide = <tuple>signature
        self.engine = engine_for(threads or c.pyconv_get_num_threads())
        for result in <tuple>results:
            self.bind_result(<tuple>result, arguments)
        for each in <tuple>inputs:
            name, port, dtype = <tuple>each
            array = self.arrays[name]
            if not is_usable(array, dtype, cnp.NPY_ARRAY_ALIGNED):
                array = self.converted(name, dtype, packing_key)
            self.bindings.append((port, array))
        if wide is not None:
            self.bind_wide_sums(wide, pass_, arguments)

    cdef bytes read(self, dict arguments, cnp.ndarray model):
        """Fills `arrays`, and returns the signature's key."""
        cdef Key key
        cdef cnp.ndarray array
        key.length = 0
        put_number(&key, b"p", self.pass_)
        for name, value in arguments.items():
            if value is None:
                put_byte(&key, b"-")
                continue
            put(&key, b"=", PyUnicode_DATA(name), PyUnicode_GET_LENGTH(name))
            if name not in ARRAYS:
                put_option(&key, value)
                continue
            if type(value) is not cnp.ndarray:
                value = self.as_operand(name, value)
            self.arrays[name] = value
            array = value if isinstance(value, cnp.ndarray) else value._array  # of a Frozen
            put_dtype(&key, array.descr)
            put_sizes(&key, array.shape, array.ndim)
            if model is None:
                model = array
        if model is not None:
            put_sizes(&key, model.shape, model.ndim)
            put_sizes(&key, model.strides, model.ndim)
        put_environment(&key)
        return key.text[:key.length] if key.length <= KEY_BYTES else None

    cdef bind_result(self, tuple result, dict arguments):
        name, port, dtype, written, shape, strides = result
        out = target = arguments.get(name)
        if out is None and self.accumulate:
            raise ValueError("accumulate=True needs out, the array to add to")
        if out is None:
            out = target = new_array(shape, strides, dtype)
        if not is_usable(out, written, cnp.NPY_ARRAY_BEHAVED):
            target = self.substitute(name, out, written)
            self.copy_back += ((out, target),)
        self.results.append(out)
        self.bindings.append((port, target))

    def check_plan(self):
        self.engine.explain(self.pass_, self.bindings, self.packed)

    def run(self):
        self.engine.execute_with(self.pass_, self.bindings, self.packed, self.accumulate)
        for out, target in self.copy_back:
            self.store(out, target)
        return self.results
