/* The API of a model that `pyxc bundle` wrote. Its entry points come last. */

#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A function that fails changes neither the state nor the caller's tensors. */
typedef enum {
  MODEL_OK = 0,
  /* A shape or an option is not accepted, a pointer is null, or a buffer is too small. */
  MODEL_BAD_ARGUMENT = 1,
  /* The data failed a check for which PyTorch raises IndexError. */
  MODEL_BAD_INDEX = 2,
  /* The data failed a check for which PyTorch raises RuntimeError. */
  MODEL_BAD_DATA = 3,
  /* The weights cannot be read, are damaged, or are another bundle's. */
  MODEL_BAD_WEIGHTS = 4,
  /* The system has no memory, or no thread, to give. */
  MODEL_NO_RESOURCES = 5,
  MODEL_UNSUPPORTED_PROCESSOR = 6
} model_status;

/* A function that fails says why here. The pointer to it may be null. */
typedef struct {
  char message[512];
} model_error;

/* ---- Weights. Any number of sessions and threads may share them. ---- */

typedef struct model_weights model_weights;

/* Maps `model.weights`, checks it, and packs it for the kernels. `kernels` is null for the fastest
   that this processor runs, or a name that model_kernels gives. */
model_status model_load(const char *path, const char *kernels, model_weights **weights,
                        model_error *error);

/* The same for the file's bytes, which must be aligned to 64 and outlive the weights. */
model_status model_load_memory(const void *data, size_t size, const char *kernels,
                               model_weights **weights, model_error *error);

/* The name of the kernels in use: "avx512_bf16", "avx512", "avx2" or "baseline". */
const char *model_kernels(const model_weights *weights);

/* Close every session first. */
void model_unload(model_weights *weights);

/* ---- Sessions. Each has its own state and workspace. Calls to one session take turns. ---- */

typedef struct model_session model_session;

typedef void (*model_task)(void *context, size_t index);

/* All zeros, or a null pointer to it, gives a thread for each core that the process may use. */
typedef struct {
  /* The calling thread counts as one, so 1 starts none. */
  int threads;
  /* If it is set, the session starts no threads. It must call task(context, i) for each i below
     `count`, on any threads, and return when all have finished. */
  void (*parallel_for)(void *pool, size_t count, model_task task, void *context);
  void *pool;
} model_options;

model_status model_open(const model_weights *weights, const model_options *options,
                        model_session **session, model_error *error);
void model_close(model_session *session);

/* Puts the state back to what it was at the export. */
void model_reset(model_session *session);

/* A saved state fits any session of any bundle whose state has the same names and types. */
size_t model_state_size(void);
model_status model_save(model_session *session, void *data, size_t size, model_error *error);
model_status model_restore(model_session *session, const void *data, size_t size,
                           model_error *error);

/* ---- Calls by number, for tools and for bindings to other languages. ---- */

typedef struct {
  const char *name;
  /* By numpy's name. */
  const char *dtype;
  size_t element_size;
  size_t rank;
} model_tensor_info;

typedef struct {
  const char *name;
  size_t argument_count, result_count;
  const model_tensor_info *arguments, *results;
} model_entry_info;

/* It is null past the last entry point. */
const model_entry_info *model_entry(size_t entry);

model_status model_shapes(size_t entry, const int64_t *const *argument_shapes,
                          int64_t *const *result_shapes, model_error *error);
model_status model_call(model_session *session, size_t entry, void *const *arguments,
                        const int64_t *const *argument_shapes, void *const *results,
                        const size_t *result_capacities, uint64_t seed, model_error *error);

/* ---- Entry points. Tensors are row-major, and a result's capacity counts its elements. ----

   float16 and bfloat16 are passed as their bits, and a complex number as two floats. */

/* @ENTRY_POINTS@ */

#ifdef __cplusplus
}
#endif

#endif
