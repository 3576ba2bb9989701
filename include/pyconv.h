/* pyconv: convolution for deep learning, forward and backward.
 *
 *   pyconv_problem --create--> pyconv_handle --bind--> execute(pass)
 *
 * A problem gives sizes; a tensor says where each element lies; a handle joins
 * the two and runs a pass on the library's threads or on the caller's.
 *
 * Zero every struct before filling it: zero is the default of each optional field.
 * A function that fails returns a status, leaves a message for
 * pyconv_last_error, and changes nothing.
 *
 * Later versions keep every size, offset and value here. They add enumerators at
 * the end, and carve fields out of `reserved`. What this version does not know, it
 * refuses: a value past an enum's last, a flag, a `reserved` word that is not zero. */
#ifndef PYCONV_H
#define PYCONV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if !defined(_WIN32)
#define PYCONV_API __attribute__((visibility("default")))
#elif defined(PYCONV_EXPORTS)
#define PYCONV_API __declspec(dllexport)
#else
#define PYCONV_API
#endif
#define PYCONV_MAX_THREADS 4096

/* ---- Status ------------------------------------------------------------- */

typedef enum pyconv_status {
  PYCONV_OK,
  PYCONV_INVALID_VALUE,
  PYCONV_INVALID_TYPE,
  PYCONV_NOT_BOUND,
  PYCONV_IN_USE,
  PYCONV_OUT_OF_MEMORY,
  PYCONV_CANCELLED /* the one failure that may leave results half written */
} pyconv_status;

/* A fixed phrase for the status. */
PYCONV_API const char *pyconv_status_message(pyconv_status status);

/* After a failure, its cause: the argument, its value, the need. The text lasts
 * until this thread calls another function that returns a status. */
PYCONV_API const char *pyconv_last_error(void);

/* ---- Problems ----------------------------------------------------------- */

typedef enum pyconv_dtype {
  PYCONV_FLOAT32,
  PYCONV_FLOAT64,
  PYCONV_BFLOAT16,
  PYCONV_FLOAT16
} pyconv_dtype;

typedef enum pyconv_activation {
  PYCONV_IDENTITY,
  PYCONV_RELU,
  PYCONV_RELU6,
  PYCONV_LEAKY_RELU,
  PYCONV_GELU,
  PYCONV_SILU,
  PYCONV_HARDSWISH,
  PYCONV_SIGMOID
} pyconv_activation;

/* y = activation(conv(x, w) + bias + residual), times `matrix` if there is one.
 * The per-axis arrays use their first `rank` entries, outermost axis first. */
typedef struct pyconv_problem {
  pyconv_dtype dtype; /* of the two convolved operands */
  int rank;           /* 1, 2 or 3 spatial axes */
  int64_t n, c, k;    /* batch; channels of x and of y, as totals over groups */
  int64_t groups;
  int64_t input[3], kernel[3], stride[3], dilation[3], pad_before[3], pad_after[3];
  int transposed;               /* nonzero for a transposed convolution */
  int64_t output_padding[3];    /* transposed only */
  pyconv_activation activation; /* with one, only the forward pass can be executed */
  double negative_slope;        /* of PYCONV_LEAKY_RELU */
  int64_t matrix_columns;       /* channels after the fused GEMM; 0 for none */
  int64_t reserved[8];
} pyconv_problem;

/* Checks the problem and writes y's `rank` spatial sizes. */
PYCONV_API pyconv_status pyconv_output_size(const pyconv_problem *problem, int64_t *size);

/* ---- Tensors ------------------------------------------------------------ */

/* Each gradient has the axes of the tensor that it belongs to. PYCONV_SLOTS may
 * grow, but an array of that many never falls short: a new slot is read only where
 * a new field or pass asks for it, as `matrix_columns` does for PYCONV_MATRIX. */
typedef enum pyconv_slot {
  PYCONV_INPUT,    /* n, c, spatial axes */
  PYCONV_WEIGHT,   /* k, c / groups, kernel axes; transposed: c, k / groups, kernel axes */
  PYCONV_BIAS,     /* k */
  PYCONV_RESIDUAL, /* n, k, spatial axes */
  PYCONV_OUTPUT,   /* n, k (or matrix_columns), spatial axes */
  PYCONV_GRAD_OUTPUT,
  PYCONV_GRAD_INPUT,
  PYCONV_GRAD_WEIGHT,
  PYCONV_GRAD_BIAS,
  PYCONV_MATRIX, /* k, matrix_columns */
  PYCONV_SLOTS
} pyconv_slot;

/* One inner axis of a blocked layout. Size 0 means that there is none. */
typedef struct pyconv_block {
  int64_t size, stride;
} pyconv_block;

/* Keeps the packed copies of a weight tensor whose values never change. */
typedef struct pyconv_frozen pyconv_frozen;

/* Strides count elements and may be negative, or zero on an input. Channel
 * axes may be split into one or two inner axes, outer one first; the axis's own
 * stride then steps whole blocks. NCHW16c has blocks[1] = {{16, 1}}, and
 * OIHW8i16o2i has blocks[0] = {{16, 2}} and blocks[1] = {{8, 32}, {2, 1}}. */
typedef struct pyconv_tensor {
  void *data; /* NULL: not bound. Even a tensor of no elements needs another value */
  pyconv_dtype dtype;
  int64_t strides[5];
  pyconv_block blocks[2][2];
  pyconv_frozen *frozen; /* PYCONV_WEIGHT only; optional */
  int64_t reserved[4];
} pyconv_tensor;

typedef enum pyconv_order { PYCONV_CHANNELS_FIRST, PYCONV_CHANNELS_LAST } pyconv_order;

/* Describes `data` as a dense tensor of the problem's type: NCHW and OIHW, or NHWC and OHWI. */
PYCONV_API pyconv_status pyconv_dense_tensor(const pyconv_problem *problem, pyconv_slot slot,
                                             pyconv_order order, void *data, pyconv_tensor *tensor);

/* Use one pyconv_frozen for one weight tensor, with any handles and threads,
 * and destroy it after the last of them. Returns NULL when out of memory, and
 * destroying NULL does nothing. */
PYCONV_API pyconv_frozen *pyconv_frozen_create(void);
PYCONV_API void pyconv_frozen_destroy(pyconv_frozen *frozen);

/* ---- Handles ------------------------------------------------------------ */

typedef enum pyconv_pass {
  PYCONV_FORWARD,
  PYCONV_BACKWARD_DATA,
  PYCONV_BACKWARD_WEIGHT,
  PYCONV_BACKWARD_BIAS,
  PYCONV_PASSES
} pyconv_pass;

/* As in messages and in Python: "backward_data", "grad_output". NULL past the last. */
PYCONV_API const char *pyconv_pass_name(pyconv_pass pass);
PYCONV_API const char *pyconv_slot_name(pyconv_slot slot);

enum { PYCONV_READ = 1, PYCONV_WRITTEN = 2, PYCONV_OPTIONAL = 4 };

/* What a pass does with a slot, in those bits; 0 for nothing. */
PYCONV_API unsigned pyconv_slot_use(pyconv_pass pass, pyconv_slot slot);

/* PYCONV_AUTO uses Winograd only where it does not show: see docs/algorithms.md. */
typedef enum pyconv_algorithm { PYCONV_AUTO, PYCONV_DIRECT, PYCONV_WINOGRAD } pyconv_algorithm;

typedef struct pyconv_options {
  int threads;     /* at most this many; 0 for pyconv_get_num_threads() */
  const char *isa; /* NULL for the best usable */
  pyconv_algorithm algorithm;
  const char *disable;   /* solver names to leave out; NULL reads PYCONV_DISABLE */
  const char *config[8]; /* by pyconv_pass: one exact plan, or NULL for the cost model's */
  int64_t reserved[8];
} pyconv_options;

enum { PYCONV_ACCUMULATE = 1 }; /* flag: add to the results before rounding */

typedef struct pyconv_handle pyconv_handle;

/* `options` may be NULL. The handle keeps no pointer into either struct. */
PYCONV_API pyconv_status pyconv_handle_create(const pyconv_problem *problem,
                                              const pyconv_options *options,
                                              pyconv_handle **handle);
/* No call on the handle may be in progress. Does nothing for NULL. */
PYCONV_API void pyconv_handle_destroy(pyconv_handle *handle);

/* Binds one tensor, whose memory must outlive the binding. NULL unbinds. */
PYCONV_API pyconv_status pyconv_bind(pyconv_handle *handle, pyconv_slot slot,
                                     const pyconv_tensor *tensor);
/* Binds tensors[i] to slots[i], all or none. */
PYCONV_API pyconv_status pyconv_bind_many(pyconv_handle *handle, int count,
                                          const pyconv_slot *slots, const pyconv_tensor *tensors);

/* Bytes that suffice for a pass, whatever is bound. */
PYCONV_API pyconv_status pyconv_scratch_size(pyconv_handle *handle, pyconv_pass pass,
                                             size_t *bytes);
/* Optional: any alignment, any contents. With NULL the library provides scratch. */
PYCONV_API pyconv_status pyconv_bind_scratch(pyconv_handle *handle, void *scratch, size_t bytes);

/* ---- Running ------------------------------------------------------------ */

typedef void pyconv_body(void *work, int index);

/* What a pass runs on. Each field is optional. */
typedef struct pyconv_runner {
  /* Calls body(work, i) at most once for each i below `count`, and returns when those calls have.
   * They may run on any threads, together or one after another. Each does whatever work is left,
   * so those that have not begun when one returns need never begin. NULL: the library's threads. */
  void (*parallel_for)(void *context, int count, pyconv_body *body, void *work);
  /* Each working thread asks between blocks of work, and at most every `poll_seconds`.
   * Nonzero ends the pass with PYCONV_CANCELLED. Handles and frozen weights stay usable. */
  int (*should_stop)(void *context);
  double poll_seconds;
  void *context;
  void *scratch; /* as for pyconv_bind_scratch */
  size_t scratch_bytes;
  int64_t reserved[4];
} pyconv_runner;

/* Runs a pass on `tensors` (one for each slot), whatever is bound. Any number of threads may call
 * it on one handle at once. `runner` may be NULL. */
PYCONV_API pyconv_status pyconv_run(pyconv_handle *handle, pyconv_pass pass,
                                    const pyconv_tensor *tensors, unsigned flags,
                                    const pyconv_runner *runner);

/* pyconv_run with no runner. */
PYCONV_API pyconv_status pyconv_execute_with(pyconv_handle *handle, pyconv_pass pass,
                                             const pyconv_tensor *tensors, unsigned flags);

/* A copy of `runner`, scratch and all, serves the next two. NULL unbinds. */
PYCONV_API pyconv_status pyconv_bind_runner(pyconv_handle *handle, const pyconv_runner *runner);

/* pyconv_run on what is bound. */
PYCONV_API pyconv_status pyconv_execute(pyconv_handle *handle, pyconv_pass pass, unsigned flags);

/* The same, with the caller's threads in place of a parallel_for. `tid` lies in [start_thread,
 * start_thread + threads), and a tid's n-th call belongs to execution n. Calls
 * may come together, late or serially; when any returns PYCONV_OK, the result is whole. */
PYCONV_API pyconv_status pyconv_execute_thread(pyconv_handle *handle, pyconv_pass pass,
                                               int start_thread, int tid, unsigned flags);

/* ---- Plans -------------------------------------------------------------- */

/* The three pointers are to constant strings. */
typedef struct pyconv_plan_info {
  const char *solver, *isa;
  const char *reason; /* why the solver does not apply; NULL where it does */
  char config[120];   /* a debugging aid whose strings may change */
  size_t scratch_bytes;
  int threads;
  int64_t tasks;
  double cycles; /* the cost model's estimate, from start to end: for ranking only */
  int64_t reserved[4];
} pyconv_plan_info;

/* The plan that a pass runs on `tensors` (one for each slot; NULL for those
 * bound). A tensor that is not bound counts by its strides alone. */
PYCONV_API pyconv_status pyconv_explain(pyconv_handle *handle, pyconv_pass pass,
                                        const pyconv_tensor *tensors, pyconv_plan_info *info);

/* Every solver's proposals, or its reason for making none. Writes at most
 * `capacity` entries, and the number that there are to `count`. */
PYCONV_API pyconv_status pyconv_list_plans(pyconv_handle *handle, pyconv_pass pass,
                                           const pyconv_tensor *tensors, pyconv_plan_info *infos,
                                           int capacity, int *count);

/* ---- Norms and activations ---------------------------------------------- */

typedef enum pyconv_statistics {
  PYCONV_MEASURED,     /* those of x: the forward pass writes them, the backward pass reads them */
  PYCONV_GIVEN,        /* constants, which both passes read */
  PYCONV_NO_STATISTICS /* x is scaled and shifted as it is */
} pyconv_statistics;

/* y = activation((x - mean) / sqrt(variance + eps) * scale + shift + residual) */
typedef struct pyconv_norm_problem {
  pyconv_dtype dtype; /* of x */
  int rank;           /* 1, 2 or 3 spatial axes */
  int64_t n, c;
  int64_t groups; /* 0 for batch norm; c for instance norm */
  int64_t size[3];
  pyconv_statistics statistics;
  pyconv_activation activation;
  double negative_slope, eps;
  int64_t reserved[8];
} pyconv_norm_problem;

/* The first six have the axes of x, and its type or the one it is summed in. The rest are of the
 * latter: float64 beside float64, and otherwise float32. */
typedef enum pyconv_norm_slot {
  PYCONV_NORM_X,
  PYCONV_NORM_RESIDUAL,
  PYCONV_NORM_Y,
  PYCONV_NORM_DY,
  PYCONV_NORM_DX,
  PYCONV_NORM_DRESIDUAL,
  PYCONV_NORM_MEAN, /* c; with groups: n, groups */
  PYCONV_NORM_VARIANCE,
  PYCONV_NORM_SCALE, /* c, as are the rest */
  PYCONV_NORM_SHIFT,
  PYCONV_NORM_DSCALE,
  PYCONV_NORM_DSHIFT,
  PYCONV_NORM_SLOTS
} pyconv_norm_slot;

/* As in messages and in Python: "x", "dscale". NULL past the last. */
PYCONV_API const char *pyconv_norm_slot_name(pyconv_norm_slot slot);

/* Writes y. `tensors` has one for each slot; residual, scale and shift are optional, and y may be
 * exactly the residual. Of `options`, the threads and the ISA count. It and `runner` may be NULL.
 */
PYCONV_API pyconv_status pyconv_norm(const pyconv_norm_problem *problem,
                                     const pyconv_options *options, const pyconv_tensor *tensors,
                                     const pyconv_runner *runner);

/* From dy and the forward pass's inputs and statistics, writes those of dx, dresidual, dscale and
 * dshift that are there. Where y is there, it takes the residual's place: that needs an activation
 * whose slope shows in its result, which is none, ReLU, ReLU6, or leaky ReLU of a slope >= 0.
 * dx may be exactly dy. */
PYCONV_API pyconv_status pyconv_norm_backward(const pyconv_norm_problem *problem,
                                              const pyconv_options *options,
                                              const pyconv_tensor *tensors,
                                              const pyconv_runner *runner);

/* Bytes that suffice for either pass, whatever the tensors. They do not depend on n or `size`. */
PYCONV_API pyconv_status pyconv_norm_scratch_size(const pyconv_norm_problem *problem,
                                                  const pyconv_options *options, size_t *bytes);

/* ---- The machine -------------------------------------------------------- */

typedef struct pyconv_cpu_info {
  char model[64];                /* the brand string */
  unsigned family, model_number; /* as CPUID gives them; 0 on other architectures */
  int64_t l1_bytes, l2_bytes;    /* what plans count on */
  int has_threads;               /* always 1 */
  int64_t reserved[4];
} pyconv_cpu_info;

PYCONV_API pyconv_cpu_info pyconv_describe_cpu(void);

/* The ISAs that pyconv knows, best first for this CPU; NULL past the last. */
PYCONV_API const char *pyconv_isa_name(int index);
/* Why an ISA cannot be used here; NULL where it can. The system's permission for AMX is asked
 * for, and so can be refused, only when the first bfloat16 handle is made. */
PYCONV_API const char *pyconv_isa_obstacle(const char *isa);

/* The ISA that a handle of this type would use, given `isa` or NULL: a constant string. */
PYCONV_API pyconv_status pyconv_choose_isa(const char *isa, pyconv_dtype dtype,
                                           const char **chosen);

/* Runs `rounds` rounds of bare multiply-adds on each thread, in the type that `dtype` is summed
 * in, and gives the FLOPs done by all. Timed, that is the limit for a benchmark. */
PYCONV_API pyconv_status pyconv_peak_fma(const char *isa, pyconv_dtype dtype, int threads,
                                         int64_t rounds, double *flops);

PYCONV_API int pyconv_get_num_threads(void);
/* 0 restores the default, which follows affinity, the cgroup quota and OMP_NUM_THREADS. */
PYCONV_API pyconv_status pyconv_set_num_threads(int threads);

/* Nonzero takes subnormal operands and results as zero, inside pyconv's calls only. Off at first:
 * calls then follow their caller's mode. */
PYCONV_API void pyconv_set_flush_subnormals(int on);

/* ---- Memory ------------------------------------------------------------- */

/* For results: aligned to a cache line and, once freed, kept for reuse, since the first touch of a
 * fresh page costs more than a depthwise layer spends on it. NULL when out of memory. */
PYCONV_API void *pyconv_allocate(size_t bytes);
PYCONV_API void pyconv_free(void *data);

/* Gives the memory that pyconv keeps for reuse back to the system. Safe at any time. */
PYCONV_API void pyconv_release_memory(void);

/* `count` dense matrices of (rows / 2, cols, 2) 16-bit elements, each to (cols / 2, rows, 2). */
PYCONV_API pyconv_status pyconv_vnni_transpose(const char *isa, void *to, const void *from,
                                               int64_t count, int64_t rows, int64_t cols);

#ifdef __cplusplus
}
#endif

#endif
