// CUDA's calls that load PTX and launch its kernels.
#include "driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

typedef struct Function {
  const Kernel *kernel;
  u64 most_shared_bytes;
  struct Function *next;
} Function;

typedef struct {
  void *library;
  Function *functions;
} Module;

static u64 fnv_hash(const char *text) {
  u64 hash = 14695981039346656037u;
  for (; *text; text++) hash = (hash ^ (u8)*text) * 1099511628211u;
  return hash;
}

// The PTX stays beside its library, for whoever has to understand a report.
static bool translate(const char *ptx, const char *library) {
  char draft[PATH_MAX + 32], source[PATH_MAX + 8], *command;
  snprintf(source, sizeof source, "%s.ptx", library);
  snprintf(draft, sizeof draft, "%s.%d", source, gettid());
  FILE *file = fopen(draft, "w");
  if (!file) return false;
  fputs(ptx, file);
  if (fclose(file) || rename(draft, source)) return false;
  const char *translator = getenv("CUDA_STANDIN_TRANSLATOR");
  if (asprintf(&command, "%s '%s' < '%s'", translator, library, source) < 0) return false;
  int status = system(command);
  free(command);
  return !status;
}

Status cuModuleLoadDataEx(Module **module, const char *ptx, unsigned count, void *options,
                          void **values) {
  REQUIRE_CONTEXT();
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%016lx.so", getenv("CUDA_STANDIN_KERNELS"), fnv_hash(ptx));
  log_call("load %s.ptx", path);
  void *library = !access(path, R_OK) || translate(ptx, path) ? dlopen(path, RTLD_NOW) : NULL;
  if (!library) {
    report("BAD module %s.ptx: %s", path, dlerror() ?: "the stand-in cannot translate it");
    return INVALID_PTX;
  }
  *module = calloc(1, sizeof **module);
  (*module)->library = library;
  return SUCCESS;
}

Status cuModuleUnload(Module *module) {
  for (Function *each = module->functions, *next; each; each = next) {
    next = each->next;
    free(each);
  }
  dlclose(module->library);
  free(module);
  return SUCCESS;
}

Status cuModuleGetFunction(Function **function, Module *module, const char *name) {
  char symbol[1024];
  snprintf(symbol, sizeof symbol, "kernel_%s", name);
  const Kernel *kernel = dlsym(module->library, symbol);
  if (!kernel) return NOT_FOUND;
  *function = malloc(sizeof **function);
  **function = (Function){kernel, DEFAULT_SHARED_BYTES, module->functions};
  module->functions = *function;
  return SUCCESS;
}

Status cuFuncSetAttribute(Function *function, int attribute, int value) {
  enum { DYNAMIC_SHARED_BYTES = 8 };
  if (attribute != DYNAMIC_SHARED_BYTES) return SUCCESS;
  if (function->kernel->shared_bytes + value > MOST_SHARED_BYTES) return INVALID_VALUE;
  function->most_shared_bytes = function->kernel->shared_bytes + value;
  return SUCCESS;
}

static bool is_within_limits(const Launch *asked, const Function *function) {
  const u32 *grid = asked->grid, *block = asked->block;
  u64 threads = (u64)block[0] * block[1] * block[2];
  return grid[0] && grid[1] && grid[2] && grid[0] <= INT32_MAX && grid[1] <= 65535 &&
         grid[2] <= 65535 && threads && threads <= MOST_THREADS && block[2] <= 64 &&
         asked->shared_bytes <= function->most_shared_bytes;
}

Status cuLaunchKernel(Function *function, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x,
                      u32 block_y, u32 block_z, u32 shared_bytes, void *stream, void **arguments,
                      void **extra) {
  static u64 launches;
  REQUIRE_CONTEXT();
  const Kernel *kernel = function->kernel;
  Launch asked = {kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                  kernel->shared_bytes + shared_bytes, arguments};
  bool is_valid = is_within_limits(&asked, function);
  (is_valid ? log_call : report)("%slaunch %s grid %u %u %u block %u %u %u shared %u",
                                 is_valid ? "" : "BAD ", kernel->name, grid_x, grid_y, grid_z,
                                 block_x, block_y, block_z, asked.shared_bytes);
  if (!is_valid) return INVALID_VALUE;
  pthread_mutex_lock(&driver_lock);
  if (++launches == setting("CUDA_STANDIN_FAULT_AT", 0)) fault = ILLEGAL_ADDRESS;
  run_grid(asked);
  pthread_mutex_unlock(&driver_lock);
  // As on a GPU, only a later call learns of a fault.
  return SUCCESS;
}
