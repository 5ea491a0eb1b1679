/* Runs the model on .npy files. `./run --help` says how. */

#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

__attribute__((format(printf, 1, 2), noreturn)) static void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("run: error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(1);
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + !count, size);
  if (!memory) die("cannot allocate %zu elements", count);
  return memory;
}

/* ---- The .npy format. ---- */

#define NPY_MAGIC "\x93NUMPY"

/* numpy has no bfloat16, and saves one as two raw bytes. */
static void describe_dtype(const model_tensor_info *info, char description[8]) {
  char kind = strcmp(info->dtype, "bfloat16") ? info->dtype[0] : 'V';
  snprintf(description, 8, "%c%c%d", info->element_size == 1 ? '|' : '<', kind,
           (int)info->element_size);
}

static size_t count_elements(const model_tensor_info *info, const int64_t *shape) {
  size_t count = 1;
  for (size_t axis = 0; axis < info->rank; axis++)
    if (__builtin_mul_overflow(count, (size_t)shape[axis], &count)) die("%s is too large", info->name);
  return count;
}

static const char *find_field(const char *path, const char *header, const char *key) {
  const char *found = strstr(header, key);
  if (!found) die("%s is not a .npy file: it has no %s", path, key);
  found += strlen(key);
  return found + strspn(found, ": ");
}

static char *read_header(const char *path, FILE *file) {
  unsigned char start[12] = {0};
  bool is_whole = fread(start, 1, 10, file) == 10 && !memcmp(start, NPY_MAGIC, 6);
  if (is_whole && start[6] > 1) is_whole = fread(start + 10, 1, 2, file) == 2;
  size_t length = start[8] | (size_t)start[9] << 8 | (size_t)start[10] << 16;
  char *header = allocate(length + 1, 1);
  if (!is_whole || start[11] || fread(header, 1, length, file) != length)
    die("%s is not a .npy file", path);
  return header;
}

static char *to_row_major(char *data, const model_tensor_info *info, const int64_t *shape) {
  size_t count = count_elements(info, shape), size = info->element_size;
  char *ordered = allocate(count, size);
  for (size_t from = 0; from < count; from++) {
    size_t to = 0, rest = from;
    for (size_t axis = 0; axis < info->rank; rest /= (size_t)shape[axis++])
      to = to * (size_t)shape[axis] + rest % (size_t)shape[axis];
    memcpy(ordered + to * size, data + from * size, size);
  }
  free(data);
  return ordered;
}

static void *read_npy(const char *path, const model_tensor_info *info, int64_t *shape) {
  FILE *file = fopen(path, "rb");
  if (!file) die("%s cannot be read: %s", path, strerror(errno));
  char *header = read_header(path, file), wanted[8], found[8] = "";
  describe_dtype(info, wanted);
  sscanf(find_field(path, header, "'descr'"), "'%7[^']", found);
  if (found[0] == '>' || strcmp(found + 1, wanted + 1))
    die("%s must be %s (%s), but %s holds %s", info->name, info->dtype, wanted, path,
        *found ? found : "records");
  size_t rank = 0;
  const char *cursor = find_field(path, header, "'shape'");
  for (char *end; cursor += strspn(cursor, "(, "), *cursor != ')'; cursor = end, rank++) {
    int64_t size = strtoll(cursor, &end, 10);
    if (end == cursor || size < 0) die("%s is not a .npy file: its shape is damaged", path);
    if (rank < info->rank) shape[rank] = size;
  }
  if (rank != info->rank)
    die("%s must have %zu axes, but %s has %zu", info->name, info->rank, path, rank);
  size_t count = count_elements(info, shape);
  char *data = allocate(count, info->element_size);
  if (fread(data, info->element_size, count, file) != count) die("%s is cut short", path);
  if (*find_field(path, header, "'fortran_order'") == 'T') data = to_row_major(data, info, shape);
  fclose(file);
  free(header);
  return data;
}

static void write_npy(const char *path, const model_tensor_info *info, const int64_t *shape,
                      const void *data) {
  char description[8], *header = allocate(24 * info->rank + 128, 1);
  describe_dtype(info, description);
  int length = sprintf(header, "{'descr': '%s', 'fortran_order': False, 'shape': (", description);
  for (size_t axis = 0; axis < info->rank; axis++)
    length += sprintf(header + length, "%" PRId64 ", ", shape[axis]);
  length += sprintf(header + length, ")}");
  /* The data starts at a multiple of 64. */
  int padded = (10 + length + 64) / 64 * 64 - 10;
  FILE *file = fopen(path, "wb");
  size_t count = count_elements(info, shape);
  if (!file || fprintf(file, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xFF, padded >> 8, padded - 1, header) < 0 ||
      fwrite(data, info->element_size, count, file) != count || fclose(file))
    die("%s cannot be written: %s", path, strerror(errno));
  free(header);
}
