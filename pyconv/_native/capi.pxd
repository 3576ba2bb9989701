# The C declarations that the extension uses.
from libc.stdint cimport int64_t


cdef extern from "pyconv.h" nogil:
    enum:
        PYCONV_MAX_THREADS
        PYCONV_ACCUMULATE
        PYCONV_READ
        PYCONV_WRITTEN
        PYCONV_OPTIONAL

    ctypedef enum pyconv_status:
        PYCONV_OK
        PYCONV_INVALID_VALUE
        PYCONV_INVALID_TYPE
        PYCONV_OUT_OF_MEMORY

    ctypedef enum pyconv_dtype:
        PYCONV_FLOAT32
        PYCONV_FLOAT64
        PYCONV_BFLOAT16
        PYCONV_FLOAT16

    ctypedef enum pyconv_slot:
        PYCONV_WEIGHT
        PYCONV_SLOTS

    ctypedef enum pyconv_activation:
        pass

    ctypedef enum pyconv_pass:
        PYCONV_PASSES

    ctypedef enum pyconv_algorithm:
        pass

    ctypedef enum pyconv_statistics:
        pass

    ctypedef enum pyconv_norm_slot:
        PYCONV_NORM_MEAN
        PYCONV_NORM_SLOTS

    ctypedef struct pyconv_norm_problem:
        pyconv_dtype dtype
        int rank
        int64_t n, c, groups
        int64_t[3] size
        pyconv_statistics statistics
        pyconv_activation activation
        double negative_slope, eps

    ctypedef struct pyconv_frozen:
        pass

    ctypedef struct pyconv_handle:
        pass

    ctypedef struct pyconv_problem:
        pyconv_dtype dtype
        int rank, transposed
        int64_t n, c, k, groups, matrix_columns
        int64_t[3] input, kernel, stride, dilation, pad_before, pad_after, output_padding
        pyconv_activation activation
        double negative_slope

    ctypedef struct pyconv_block:
        int64_t size, stride

    ctypedef struct pyconv_tensor:
        void *data
        pyconv_dtype dtype
        int64_t[5] strides
        pyconv_block[2][2] blocks
        pyconv_frozen *frozen

    ctypedef struct pyconv_options:
        int threads
        const char *isa
        pyconv_algorithm algorithm
        const char *config[4]

    ctypedef struct pyconv_plan_info:
        const char *solver
        const char *isa
        const char *reason
        char[120] config
        size_t scratch_bytes
        int threads
        int64_t tasks
        double cycles

    ctypedef struct pyconv_runner:
        int (*should_stop)(void *) noexcept nogil
        double poll_seconds

    ctypedef struct pyconv_cpu_info:
        char[64] model
        unsigned family, model_number
        int64_t l1_bytes, l2_bytes

    const char *pyconv_last_error()
    const char *pyconv_pass_name(pyconv_pass)
    const char *pyconv_slot_name(pyconv_slot)
    unsigned pyconv_slot_use(pyconv_pass, pyconv_slot)
    pyconv_status pyconv_output_size(const pyconv_problem *, int64_t *)
    pyconv_frozen *pyconv_frozen_create()
    void pyconv_frozen_destroy(pyconv_frozen *)
    pyconv_status pyconv_handle_create(
        const pyconv_problem *, const pyconv_options *, pyconv_handle **)
    void pyconv_handle_destroy(pyconv_handle *)
    pyconv_status pyconv_bind_many(
        pyconv_handle *, int, const pyconv_slot *, const pyconv_tensor *)
    pyconv_status pyconv_scratch_size(pyconv_handle *, pyconv_pass, size_t *)
    pyconv_status pyconv_bind_scratch(pyconv_handle *, void *, size_t)
    pyconv_status pyconv_execute(pyconv_handle *, pyconv_pass, unsigned)
    pyconv_status pyconv_execute_thread(pyconv_handle *, pyconv_pass, int, int, unsigned)
    pyconv_status pyconv_bind_runner(pyconv_handle *, const pyconv_runner *)
    pyconv_status pyconv_run(
        pyconv_handle *, pyconv_pass, const pyconv_tensor *, unsigned, const pyconv_runner *)
    pyconv_status pyconv_explain(
        pyconv_handle *, pyconv_pass, const pyconv_tensor *, pyconv_plan_info *)
    pyconv_status pyconv_list_plans(
        pyconv_handle *, pyconv_pass, const pyconv_tensor *, pyconv_plan_info *, int, int *)
    const char *pyconv_norm_slot_name(pyconv_norm_slot)
    pyconv_status pyconv_norm(
        const pyconv_norm_problem *, const pyconv_options *, const pyconv_tensor *,
        const pyconv_runner *)
    pyconv_status pyconv_norm_backward(
        const pyconv_norm_problem *, const pyconv_options *, const pyconv_tensor *,
        const pyconv_runner *)
    pyconv_status pyconv_norm_scratch_size(
        const pyconv_norm_problem *, const pyconv_options *, size_t *)
    const char *pyconv_isa_name(int)
    const char *pyconv_isa_obstacle(const char *)
    int pyconv_get_num_threads()
    pyconv_status pyconv_set_num_threads(int)
    void pyconv_set_flush_subnormals(int)
    void pyconv_release_memory()
    void *pyconv_allocate(size_t)
    void pyconv_free(void *)
    pyconv_cpu_info pyconv_describe_cpu()
    pyconv_status pyconv_choose_isa(const char *, pyconv_dtype, const char **)
    pyconv_status pyconv_peak_fma(const char *, pyconv_dtype, int, int64_t, double *)
    pyconv_status pyconv_vnni_transpose(
        const char *, void *, const void *, int64_t, int64_t, int64_t)


cdef extern from "platform/threads.h" nogil:
    int usual_threads()
    void set_usual_threads(int)
