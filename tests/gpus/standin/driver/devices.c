// CUDA's calls for devices, contexts, streams and events. All work is done when it is asked for.
#include "driver.h"

#include <dlfcn.h>

Status fault;
pthread_mutex_t driver_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread void *current_context;

Status context_status(const char *caller) {
  if (current_context) return fault;
  report("BAD %s in a thread with no context", caller);
  return INVALID_CONTEXT;
}

Status cuGetErrorName(Status status, const char **name) {
#define CASE(each, number) case each: *name = "CUDA_ERROR_" #each; break;
  switch (status) {
    STATUSES(CASE)
    default: *name = "CUDA_ERROR_UNKNOWN";
  }
  return SUCCESS;
}

Status cuGetErrorString(Status status, const char **text) {
  *text = status == OUT_OF_MEMORY ? "out of memory" : "from the stand-in";
  return SUCCESS;
}

static int card_count(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? 0 : setting("CUDA_STANDIN_CARDS", 1);
}

Status cuInit(unsigned flags) { return card_count() ? SUCCESS : NO_DEVICE; }

Status cuDriverGetVersion(int *version) {
  *version = setting("CUDA_STANDIN_VERSION", 13000);
  return SUCCESS;
}

Status cuDeviceGetCount(int *count) {
  *count = card_count();
  return SUCCESS;
}

Status cuDeviceGet(int *device, int number) {
  *device = number;
  return number < card_count() ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "CUDA stand-in %d", device);
  return SUCCESS;
}

Status cuDeviceGetUuid(char *uuid, int device) {
  memset(uuid, device + 1, 16);
  return SUCCESS;
}

Status cuDeviceTotalMem_v2(u64 *bytes, int device) {
  *bytes = memory_bytes();
  return SUCCESS;
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { THREADS = 1, BLOCK_X, BLOCK_Y, BLOCK_Z, GRID_X, GRID_Y, GRID_Z, SHARED_BYTES };
  enum { MAJOR = 75, MINOR = 76, SHARED_BYTES_ON_REQUEST = 97 };
  int capability = setting("CUDA_STANDIN_CAPABILITY", 90);
  switch (attribute) {
    case THREADS: case BLOCK_X: case BLOCK_Y: *value = MOST_THREADS; break;
    case BLOCK_Z: *value = 64; break;
    case GRID_X: *value = INT32_MAX; break;
    case GRID_Y: case GRID_Z: *value = 65535; break;
    case SHARED_BYTES: *value = DEFAULT_SHARED_BYTES; break;
    case SHARED_BYTES_ON_REQUEST: *value = MOST_SHARED_BYTES; break;
    case MAJOR: *value = capability / 10; break;
    case MINOR: *value = capability % 10; break;
    // The others that IREE asks for are features, and it has them all.
    default: *value = 1;
  }
  return device < card_count() ? SUCCESS : INVALID_DEVICE;
}

Status cuDevicePrimaryCtxRetain(void **context, int device) {
  log_call("context %d", device);
  *context = (void *)(intptr_t)(device + 1);
  return SUCCESS;
}

Status cuDevicePrimaryCtxReset(int device) { return fault = SUCCESS; }

Status cuCtxSetCurrent(void *context) {
  current_context = context;
  return SUCCESS;
}

Status cuCtxSynchronize(void) {
  log_call("wait");
  return fault;
}

static Status do_nothing(void) { return SUCCESS; }

static Status give_fault(void) { return fault; }

// Streams, events and pools have no state.
static Status create_pool(void **handle) {
  *handle = &fault;
  return SUCCESS;
}

static Status create_stream_or_event(void **handle) {
  REQUIRE_CONTEXT();
  return create_pool(handle);
}

static Status refuse(void) {
  report("BAD call of a function that the stand-in lacks");
  return NOT_SUPPORTED;
}

static const struct { const char *name; void *function; } ALIASES[] = {
    {"cuDevicePrimaryCtxRelease", do_nothing},
    {"cuEventCreate", create_stream_or_event},
    {"cuEventDestroy", do_nothing},
    {"cuEventQuery", give_fault},
    {"cuEventRecord", give_fault},
    {"cuEventSynchronize", cuCtxSynchronize},
    {"cuMemPoolCreate", create_pool},
    {"cuMemPoolDestroy", do_nothing},
    {"cuMemPoolSetAttribute", do_nothing},
    {"cuMemPoolTrimTo", do_nothing},
    {"cuMemPrefetchAsync", do_nothing},
    {"cuStreamCreate", create_stream_or_event},
    {"cuStreamDestroy", do_nothing},
    {"cuStreamSynchronize", cuCtxSynchronize},
    {"cuStreamWaitEvent", give_fault},
};

// IREE asks for every function that it knows at its start, and calls few of them.
Status cuGetProcAddress(const char *name, void **function, int version, u64 flags) {
  Dl_info self;
  dladdr(refuse, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name) ?: (void *)refuse;
  for (size_t at = 0; at < sizeof ALIASES / sizeof *ALIASES; at++)
    if (!strcmp(ALIASES[at].name, name)) *function = ALIASES[at].function;
  return SUCCESS;
}
