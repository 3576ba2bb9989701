/* The part of XLA's foreign function interface that the handler uses. It is declared here so that
 * pyconv builds without jaxlib; tests/jax_/abi.c holds it against the header that jaxlib ships.
 *
 * XLA only ever appends to a struct. So most open with the number of bytes that their writer
 * knows, and a reader checks that those cover the fields that it needs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR = 0, XLA_MINOR = 3 };

#define BYTES_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_FAILED_PRECONDITION = 9 };
enum { XLA_ASKS_METADATA = 1 }; /* a kind of extension */
enum { XLA_STRING = 4 };        /* a kind of attribute */

typedef struct xla_error xla_error; /* whoever receives one owns it */
typedef struct xla_context xla_context;

typedef struct xla_extension {
  size_t bytes;
  int kind;
  struct xla_extension *next;
} xla_extension;

typedef struct xla_head {
  size_t bytes;
  xla_extension *extension;
} xla_head;

/* ---- What XLA asks when a handler is registered ------------------------- */

typedef struct xla_version {
  xla_head head;
  int major, minor;
} xla_version;

typedef struct xla_metadata {
  size_t bytes;
  xla_version version;
  uint32_t traits;
} xla_metadata;

typedef struct xla_metadata_query {
  xla_extension extension;
  xla_metadata *answer;
} xla_metadata_query;

/* ---- What a handler may ask of XLA -------------------------------------- */

typedef struct xla_new_error {
  xla_head head;
  const char *message;
  int code;
} xla_new_error;

typedef struct xla_old_error {
  xla_head head;
  xla_error *error;
} xla_old_error;

/* The task runs once: on any thread, the caller's too, and perhaps after the handler returns. */
typedef struct xla_task {
  xla_head head;
  xla_context *context;
  void (*run)(void *data);
  void *data;
} xla_task;

typedef struct xla_pool_query {
  xla_head head;
  xla_context *context;
  int64_t *threads;
} xla_pool_query;

typedef struct xla_api {
  xla_head head;
  xla_version version;
  const void *unused_internals;
  xla_error *(*create_error)(xla_new_error *);
  void (*unused_message)(void);
  void (*destroy_error)(xla_old_error *);
  void (*unused_services[8])(void);
  xla_error *(*schedule)(xla_task *);
  xla_error *(*count_threads)(xla_pool_query *);
} xla_api;

/* ---- A call ------------------------------------------------------------- */

typedef struct xla_buffer {
  xla_head head;
  int dtype;
  void *data;
  int64_t rank, *sizes;
} xla_buffer;

typedef struct xla_buffers {
  xla_head head;
  int64_t count;
  int *kinds;
  xla_buffer **items;
} xla_buffers;

typedef struct xla_string {
  const char *start;
  size_t length;
} xla_string;

typedef struct xla_attributes {
  xla_head head;
  int64_t count;
  int *kinds;
  xla_string **names;
  void **items;
} xla_attributes;

typedef struct xla_frame {
  xla_head head;
  const xla_api *api;
  xla_context *context;
  int stage;
  xla_buffers operands, results;
  xla_attributes attributes;
} xla_frame;
