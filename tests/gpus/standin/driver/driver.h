// What the driver's own files share.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

#define STATUSES(X)                                                                          \
  X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NO_DEVICE, 100) X(INVALID_DEVICE, 101)           \
  X(INVALID_CONTEXT, 201) X(INVALID_PTX, 218) X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700)      \
  X(HOST_MEMORY_ALREADY_REGISTERED, 712) X(MISALIGNED_ADDRESS, 716) X(LAUNCH_FAILED, 719)    \
  X(NOT_SUPPORTED, 801)
#define ENUMERATOR(name, number) name = number,
typedef enum { SUCCESS, STATUSES(ENUMERATOR) } Status;

// An H100's.
enum { MOST_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 227 << 10 };

// reports.c
u64 setting(const char *name, u64 otherwise);
void log_call(const char *format, ...) __attribute__((format(printf, 1, 2)));
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

// devices.c. As on a GPU, a kernel's fault fails every later call.
extern Status fault;
extern pthread_mutex_t driver_lock;
Status context_status(const char *caller);
#define REQUIRE_CONTEXT()                       \
  do {                                          \
    Status status = context_status(__func__);   \
    if (status) return status;                  \
  } while (0)

// races.c. The last thread to write the element that starts at a byte, and one that has read it.
typedef struct { u32 writer, reader; } Shadow;
void begin_launch(void), begin_block(void), begin_phase(u32 threads), begin_thread(u32 number);
void note_read(Shadow *, Space), note_write(Shadow *, Space);

// memory.c
typedef enum { DEVICE, PINNED, REGISTERED } Kind;
typedef struct { u64 start, size; Kind kind; Shadow *shadow; } Allocation;
u64 memory_bytes(void);
Allocation *allocation_at(u64 address);
void forget_global_accesses(void);

// accesses.c
void forget_shared_accesses(void);

// threads.c
void run_grid(Launch);
void raise_fault(Status, const char *what, u64 address);
