/* ---- Calls. ----

   Tensors are copied through the workspace. So the caller's need no alignment, may overlap, and
   change only if the call succeeds. */

typedef struct {
  const signature_t *signature;
  void *const *arguments, *const *results;
  const int64_t *const *shapes;
  int64_t sizes[MAX_SIGNATURE_SIZES];
} call_t;

static size_t count_bytes(const call_t *call, const tensor_t *tensor) {
  return (size_t)call->sizes[tensor->bytes];
}

static bool share_memory(const call_t *call, size_t first, size_t second) {
  uintptr_t x = (uintptr_t)call->arguments[first], y = (uintptr_t)call->arguments[second];
  size_t x_bytes = count_bytes(call, &call->signature->arguments[first]);
  size_t y_bytes = count_bytes(call, &call->signature->arguments[second]);
  return x_bytes && y_bytes && (x < y ? y - x < x_bytes : x - y < y_bytes);
}

static model_status check_buffers(const call_t *call, const size_t *capacities,
                                  model_error *error) {
  const signature_t *signature = call->signature;
  const model_entry_info *info = &signature->info;
  if ((info->argument_count && !call->arguments) ||
      (info->result_count && !(call->results && capacities)))
    return FAIL(error, MODEL_BAD_ARGUMENT, "%s(): a list of tensors is a null pointer", info->name);
  for (size_t at = 0; at < info->argument_count; at++) {
    const char *name = info->arguments[at].name;
    if (!call->arguments[at] && count_bytes(call, &signature->arguments[at]))
      return FAIL(error, MODEL_BAD_ARGUMENT, "%s(): %s is a null pointer", info->name, name);
    for (size_t other = 0; other < info->argument_count; other++)
      if (signature->arguments[at].is_written && other != at && share_memory(call, at, other))
        return FAIL(error, MODEL_BAD_ARGUMENT,
                    "%s(): the model writes to %s, which shares memory with %s", info->name, name,
                    info->arguments[other].name);
  }
  for (size_t at = 0; at < info->result_count; at++) {
    size_t needed = count_bytes(call, &signature->results[at]) / info->results[at].element_size;
    size_t room = call->results[at] ? capacities[at] : 0;
    if (room < needed)
      return FAIL(error, MODEL_BAD_ARGUMENT, "%s(): %s has %zu elements, and room for %zu",
                  info->name, info->results[at].name, needed, room);
  }
  return MODEL_OK;
}

static void copy_bytes(void *target, const void *source, size_t size) {
  if (size) memcpy(target, source, size);
}

static model_status run_call(model_session *session, const program_t *program, const call_t *call,
                             uint64_t seed, model_error *error) {
  const signature_t *signature = call->signature;
  const model_entry_info *info = &signature->info;
  frame_t *frame = &session->frame;
  if (!bind_sizes(frame, program, call->shapes))
    return refuse_shapes(info, call->shapes, "the sizes are too large", error);
  model_status status =
      grow_block(&session->workspace, (size_t)frame->sizes[program->workspace], error);
  if (status) return status;
  char *workspace = frame->spaces[WORKSPACE] = session->workspace.data;

  memcpy(workspace, &seed, sizeof seed);
  for (size_t at = 0; at < info->argument_count; at++) {
    const tensor_t *tensor = &signature->arguments[at];
    copy_bytes(workspace + call->sizes[tensor->offset], call->arguments[at],
               count_bytes(call, tensor));
  }
  int32_t failed = run_program(frame, program);
  if (failed >= 0)
    return FAIL(error, signature->checks[failed].status, "%s", signature->checks[failed].message);
  for (size_t at = 0; at < info->argument_count; at++) {
    const tensor_t *tensor = &signature->arguments[at];
    if (tensor->is_written)
      copy_bytes(call->arguments[at], workspace + call->sizes[tensor->new_offset],
                 count_bytes(call, tensor));
  }
  for (size_t at = 0; at < info->result_count; at++) {
    const tensor_t *tensor = &signature->results[at];
    copy_bytes(call->results[at], workspace + call->sizes[tensor->offset],
               count_bytes(call, tensor));
  }
  return clear_message(error);
}

model_status model_call(model_session *session, size_t entry, void *const *arguments,
                        const int64_t *const *argument_shapes, void *const *results,
                        const size_t *result_capacities, uint64_t seed, model_error *error) {
  if (!session) return FAIL(error, MODEL_BAD_ARGUMENT, "session is a null pointer");
  call_t call = {.arguments = arguments, .results = results, .shapes = argument_shapes};
  model_status status = check_shapes(entry, argument_shapes, call.sizes, error);
  if (status) return status;
  call.signature = &signatures[entry];
  if ((status = check_buffers(&call, result_capacities, error))) return status;
  size_t program = call.signature->program + (size_t)call.sizes[call.signature->is_special];
  pthread_mutex_lock(&session->mutex);
  status = run_call(session, &session->build->entries[program], &call, seed, error);
  pthread_mutex_unlock(&session->mutex);
  return status;
}
