// Settings, the log of calls, and reports of what a program did wrong.
#include "driver.h"

#include <stdarg.h>

u64 setting(const char *name, u64 otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

// The file is opened for each line, since tests change its name and processes share it.
static void append(const char *path, const char *format, va_list rest) {
  FILE *file = path ? fopen(path, "a") : NULL;
  if (!file) return;
  vfprintf(file, format, rest);
  fputc('\n', file);
  fclose(file);
}

void log_call(const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  append(getenv("CUDA_STANDIN_LOG"), format, rest);
  va_end(rest);
}

// A report starts with RACE, FAULT for a kernel's fault, or BAD for a misuse of the API.
void report(const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  append(getenv("CUDA_STANDIN_REPORTS"), format, rest);
  va_end(rest);
  va_start(rest, format);
  vfprintf(stderr, format, rest);
  fputc('\n', stderr);
  va_end(rest);
}
