/* A model that `pyxc bundle` wrote: the tables that describe it, and the runtime that walks them.
   Link it with model_kernels.o, libm and pthreads. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- The calling convention of the kernels, which is that of IREE's executable libraries. ---- */

enum { LIBRARY_VERSION = 6, MAX_WORDS = 64, MAX_BUFFERS = 32 };

typedef struct {
  uint32_t group_size_x, group_size_y;
  uint16_t group_size_z, word_count;
  uint32_t group_count_x, group_count_y;
  uint16_t group_count_z;
  uint8_t concurrency, buffer_count;
  const uint32_t *words;
  void *const *buffers;
  const size_t *buffer_sizes;
} dispatch_t;

typedef struct {
  uint32_t x, y;
  uint16_t z, reserved;
  uint32_t processor;
  void *local_memory;
  uint32_t local_memory_size;
} workgroup_t;

typedef int (*kernel_t)(const void *environment, const dispatch_t *, const workgroup_t *);

typedef struct {
  const void *header;
  struct {
    uint32_t count;
    const void *names;
  } imports;
  uint32_t kernel_count;
  const kernel_t *kernels;
} library_t;

/* No kernel reads it. */
static const uint64_t empty_environment[16];

/* ---- The tables. A `row` is the number of a row in the nearest table of sizes. ---- */

typedef uint32_t row;

typedef enum {
  CONSTANT, AXIS, ADD, MULTIPLY, DIVIDE, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, AND, OR
} operator_t;

/* A CONSTANT holds its value, an AXIS an argument and its axis, and the others two earlier rows. */
typedef struct {
  int64_t first;
  row second;
  operator_t op;
} size_row_t;

typedef enum { KERNEL, FILL, COPY, JUMP, CHECK } step_kind_t;
typedef enum { WEIGHTS, PACKED, STATE, WORKSPACE, SPACE_COUNT } space_t;

/* Steps with no barrier between them form a wave. */
typedef struct {
  uint8_t kind, size_count, buffer_count, ends_wave;
  /* A kernel's number, a fill's bytes, or the step that a jump goes to. */
  uint32_t operand;
  /* Tasks for a kernel, and bytes for a fill or a copy. */
  row extent;
  /* Where its list starts in `operands`: a row for each size, then a space and a row for each
     buffer. */
  uint32_t first_operand;
} step_t;

typedef struct {
  const size_row_t *sizes;
  size_t size_count;
  const step_t *steps;
  size_t step_count;
  const uint32_t *operands;
  row workspace;
} program_t;

/* A tensor is copied to or from this part of the workspace. */
typedef struct {
  const row *shape;
  row bytes, offset;
  bool is_written;
  row new_offset;
} tensor_t;

typedef struct {
  row holds;
  const char *message;
} requirement_t;

typedef struct {
  model_status status;
  const char *message;
} check_t;

typedef struct {
  model_entry_info info;
  const size_row_t *sizes;
  size_t size_count;
  const requirement_t *requirements;
  size_t requirement_count;
  const tensor_t *arguments, *results;
  const check_t *checks;
  /* Its program among those of a build, or if this row is set, the one after that. */
  size_t program;
  row is_special;
} signature_t;

typedef struct {
  const char *name;
  const library_t *(*query)(uint32_t version, const void *environment);
  size_t packed_bytes;
  program_t pack, reset;
  const program_t *entries;
} build_t;
