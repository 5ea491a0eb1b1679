// CUDA's calls that allocate, copy and fill. A device's address is the host's own.
#include "driver.h"

enum { ALIGNMENT = 512 };

static Allocation *allocations;
static size_t count, capacity;
static u64 device_bytes;

static bool holds(const Allocation *allocation, u64 address) {
  return address - allocation->start < allocation->size;
}

// The caller holds the lock.
Allocation *allocation_at(u64 address) {
  // A kernel goes back and forth among a few buffers.
  static size_t recent[8], next;
  for (size_t at = 0; at < 8; at++)
    if (recent[at] < count && holds(&allocations[recent[at]], address))
      return &allocations[recent[at]];
  for (size_t at = 0; at < count; at++)
    if (holds(&allocations[at], address)) return &allocations[recent[next++ % 8] = at];
  return NULL;
}

void forget_global_accesses(void) {
  for (size_t at = 0; at < count; at++) {
    free(allocations[at].shadow);
    allocations[at].shadow = NULL;
  }
}

static void remember(u64 start, u64 size, Kind kind) {
  if (count == capacity)
    allocations = realloc(allocations, (capacity = 2 * capacity + 64) * sizeof *allocations);
  allocations[count++] = (Allocation){start, size, kind, NULL};
}

u64 memory_bytes(void) { return setting("CUDA_STANDIN_MEGABYTES", 8192) << 20; }

static Status allocate(u64 *address, u64 size, Kind kind) {
  if (!size) return INVALID_VALUE;
  pthread_mutex_lock(&driver_lock);
  bool fits = kind != DEVICE || device_bytes + size <= memory_bytes();
  void *memory = fits ? aligned_alloc(ALIGNMENT, size + -size % ALIGNMENT) : NULL;
  if (memory) {
    remember(*address = (u64)memory, size, kind);
    if (kind == DEVICE) {
      device_bytes += size;
      // What was never written reads as NaN.
      memset(memory, 0xff, size);
    }
    log_call("allocate %s %lu", kind == DEVICE ? "device" : "host", size);
  }
  pthread_mutex_unlock(&driver_lock);
  return memory ? SUCCESS : OUT_OF_MEMORY;
}

static Status release(u64 address) {
  pthread_mutex_lock(&driver_lock);
  Allocation *found = allocation_at(address);
  bool is_known = found && found->start == address;
  if (is_known) {
    log_call("free %s %lu", found->kind == DEVICE ? "device" : "host", found->size);
    if (found->kind == DEVICE) device_bytes -= found->size;
    if (found->kind != REGISTERED) free((void *)address);
    free(found->shadow);
    *found = allocations[--count];
  } else {
    report("BAD free of %#lx, which is not allocated", address);
  }
  pthread_mutex_unlock(&driver_lock);
  return is_known ? SUCCESS : INVALID_VALUE;
}

Status cuMemAlloc(u64 *address, size_t size) {
  REQUIRE_CONTEXT();
  return allocate(address, size, DEVICE);
}

Status cuMemAllocManaged(u64 *address, size_t size, unsigned flags) {
  return cuMemAlloc(address, size);
}

// The stream brings its own context.
Status cuMemAllocFromPoolAsync(u64 *address, size_t size, void *pool, void *stream) {
  return fault ?: allocate(address, size, DEVICE);
}

Status cuMemHostAlloc(u64 *address, size_t size, unsigned flags) {
  REQUIRE_CONTEXT();
  return allocate(address, size, PINNED);
}

Status cuMemHostRegister(u64 address, size_t size, unsigned flags) {
  REQUIRE_CONTEXT();
  pthread_mutex_lock(&driver_lock);
  bool is_taken = allocation_at(address) || allocation_at(address + size - 1);
  if (!is_taken) remember(address, size, REGISTERED);
  pthread_mutex_unlock(&driver_lock);
  return is_taken ? HOST_MEMORY_ALREADY_REGISTERED : SUCCESS;
}

Status cuMemHostGetDevicePointer(u64 *address, u64 on_host, unsigned flags) {
  *address = on_host;
  return SUCCESS;
}

Status cuMemFree(u64 address) { return release(address); }
Status cuMemFreeAsync(u64 address, void *stream) { return release(address); }
Status cuMemFreeHost(u64 address) { return release(address); }
Status cuMemHostUnregister(u64 address) { return release(address); }

static bool is_allocated(u64 address, u64 size) {
  pthread_mutex_lock(&driver_lock);
  Allocation *found = allocation_at(address);
  bool is_inside = !size || (found && holds(found, address + size - 1));
  pthread_mutex_unlock(&driver_lock);
  if (!is_inside) report("BAD copy or fill of %lu bytes at %#lx, out of bounds", size, address);
  return is_inside;
}

Status cuMemcpyHtoDAsync(u64 to, const void *from, size_t size, void *stream) {
  REQUIRE_CONTEXT();
  if (!is_allocated(to, size)) return INVALID_VALUE;
  log_call("copy %zu", size);
  memmove((void *)to, from, size);
  return SUCCESS;
}

Status cuMemcpyAsync(u64 to, u64 from, size_t size, void *stream) {
  if (!is_allocated(from, size)) return INVALID_VALUE;
  if (to != from && to < from + size && from < to + size)
    report("BAD copy between overlapping ranges");
  return cuMemcpyHtoDAsync(to, (void *)from, size, stream);
}

static Status fill(u64 to, const void *value, size_t size, size_t times) {
  REQUIRE_CONTEXT();
  if (to % size) report("BAD fill at %#lx, which is misaligned", to);
  if (to % size || !is_allocated(to, size * times)) return INVALID_VALUE;
  log_call("fill %zu", size * times);
  for (size_t at = 0; at < times; at++) memcpy((u8 *)to + at * size, value, size);
  return SUCCESS;
}

Status cuMemsetD8Async(u64 to, u8 x, size_t n, void *stream) { return fill(to, &x, 1, n); }
Status cuMemsetD16Async(u64 to, u16 x, size_t n, void *stream) { return fill(to, &x, 2, n); }
Status cuMemsetD32Async(u64 to, u32 x, size_t n, void *stream) { return fill(to, &x, 4, n); }
