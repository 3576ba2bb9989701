/* Compiles only if pyconv's declarations of XLA's interface agree with jaxlib's header. */
#include "abi.h"

#include <xla/ffi/api/c_api.h>

#define FIELD_BYTES(type, field) sizeof(((type *)0)->field)
#define SAME_VALUE(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)
#define SAME_SIZE(ours, theirs) SAME_VALUE(sizeof(ours), sizeof(XLA_FFI_##theirs))
#define SAME_FIELD(ours, field, theirs, their_field)                                               \
  SAME_VALUE(offsetof(ours, field), offsetof(XLA_FFI_##theirs, their_field));                      \
  SAME_VALUE(FIELD_BYTES(ours, field), FIELD_BYTES(XLA_FFI_##theirs, their_field))

SAME_VALUE(XLA_MAJOR, XLA_FFI_API_MAJOR);
_Static_assert(XLA_MINOR <= XLA_FFI_API_MINOR, "jaxlib is older than these declarations");
SAME_VALUE(XLA_INVALID_ARGUMENT, XLA_FFI_Error_Code_INVALID_ARGUMENT);
SAME_VALUE(XLA_RESOURCE_EXHAUSTED, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(XLA_FAILED_PRECONDITION, XLA_FFI_Error_Code_FAILED_PRECONDITION);
SAME_VALUE(XLA_ASKS_METADATA, XLA_FFI_Extension_Metadata);
SAME_VALUE(XLA_STRING, XLA_FFI_AttrType_STRING);

SAME_FIELD(xla_head, bytes, CallFrame, struct_size);
SAME_FIELD(xla_head, extension, CallFrame, extension_start);

SAME_SIZE(xla_extension, Extension_Base);
SAME_FIELD(xla_extension, bytes, Extension_Base, struct_size);
SAME_FIELD(xla_extension, kind, Extension_Base, type);

SAME_VALUE(sizeof(xla_version), XLA_FFI_Api_Version_STRUCT_SIZE);
SAME_FIELD(xla_version, major, Api_Version, major_version);
SAME_FIELD(xla_version, minor, Api_Version, minor_version);

SAME_FIELD(xla_metadata, bytes, Metadata, struct_size);
SAME_FIELD(xla_metadata, version, Metadata, api_version);
SAME_FIELD(xla_metadata, traits, Metadata, traits);
SAME_FIELD(xla_metadata_query, answer, Metadata_Extension, metadata);

SAME_VALUE(BYTES_THROUGH(xla_new_error, code), XLA_FFI_Error_Create_Args_STRUCT_SIZE);
SAME_FIELD(xla_new_error, message, Error_Create_Args, message);
SAME_FIELD(xla_new_error, code, Error_Create_Args, errc);

SAME_SIZE(xla_old_error, Error_Destroy_Args);
SAME_FIELD(xla_old_error, error, Error_Destroy_Args, error);

SAME_SIZE(xla_task, ThreadPool_Schedule_Args);
SAME_FIELD(xla_task, context, ThreadPool_Schedule_Args, ctx);
SAME_FIELD(xla_task, run, ThreadPool_Schedule_Args, task);
SAME_FIELD(xla_task, data, ThreadPool_Schedule_Args, data);

SAME_SIZE(xla_pool_query, ThreadPool_NumThreads_Args);
SAME_FIELD(xla_pool_query, context, ThreadPool_NumThreads_Args, ctx);
SAME_FIELD(xla_pool_query, threads, ThreadPool_NumThreads_Args, num_threads);

SAME_FIELD(xla_api, version, Api, api_version);
SAME_FIELD(xla_api, create_error, Api, XLA_FFI_Error_Create);
SAME_FIELD(xla_api, destroy_error, Api, XLA_FFI_Error_Destroy);
SAME_FIELD(xla_api, schedule, Api, XLA_FFI_ThreadPool_Schedule);
SAME_FIELD(xla_api, count_threads, Api, XLA_FFI_ThreadPool_NumThreads);

SAME_FIELD(xla_buffer, data, Buffer, data);
SAME_FIELD(xla_buffer, rank, Buffer, rank);
SAME_FIELD(xla_buffer, sizes, Buffer, dims);

SAME_FIELD(xla_buffers, count, Args, size);
SAME_FIELD(xla_buffers, items, Args, args);
SAME_FIELD(xla_buffers, count, Rets, size);
SAME_FIELD(xla_buffers, items, Rets, rets);

SAME_FIELD(xla_string, start, ByteSpan, ptr);
SAME_FIELD(xla_string, length, ByteSpan, len);

SAME_FIELD(xla_attributes, count, Attrs, size);
SAME_FIELD(xla_attributes, kinds, Attrs, types);
SAME_FIELD(xla_attributes, items, Attrs, attrs);

SAME_VALUE(sizeof(xla_frame), XLA_FFI_CallFrame_STRUCT_SIZE);
SAME_FIELD(xla_frame, api, CallFrame, api);
SAME_FIELD(xla_frame, context, CallFrame, ctx);
SAME_FIELD(xla_frame, operands, CallFrame, args);
SAME_FIELD(xla_frame, results, CallFrame, rets);
SAME_FIELD(xla_frame, attributes, CallFrame, attrs);
