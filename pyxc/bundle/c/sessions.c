/* ---- Sessions and their state. ---- */

struct model_session {
  const build_t *build;
  pthread_mutex_t mutex;
  pool_t pool;
  block_t state, workspace;
  frame_t frame;
};

model_status model_open(const model_weights *weights, const model_options *options,
                        model_session **opened, model_error *error) {
  if (opened) *opened = NULL;
  if (!weights || !opened)
    return FAIL(error, MODEL_BAD_ARGUMENT, "weights or session is a null pointer");
  model_options chosen = options ? *options : (model_options){0, NULL, NULL};
  if (chosen.threads < 0 || chosen.threads > MAX_THREADS)
    return FAIL(error, MODEL_BAD_ARGUMENT, "threads must be 0 to %d, not %d", MAX_THREADS,
                chosen.threads);
  int threads = chosen.threads ? chosen.threads : count_cores();
  model_session *session = calloc(1, sizeof *session);
  if (!session) return FAIL(error, MODEL_NO_RESOURCES, "cannot allocate a session");
  pthread_mutex_init(&session->mutex, NULL);
  model_status status = grow_block(&session->state, STATE_BYTES, error);
  if (!status && !chosen.parallel_for && threads > 1) {
    status = start_pool(&session->pool, threads < MAX_THREADS ? threads : MAX_THREADS, error);
    chosen.parallel_for = run_on_pool;
    chosen.pool = &session->pool;
  }
  if (status) {
    model_close(session);
    return status;
  }
  session->build = weights->build;
  start_frame(&session->frame, weights);
  session->frame.spaces[STATE] = session->state.data;
  session->frame.options = chosen;
  model_reset(session);
  *opened = session;
  return clear_message(error);
}

void model_close(model_session *session) {
  if (!session) return;
  stop_pool(&session->pool);
  pthread_mutex_destroy(&session->mutex);
  free_block(&session->workspace);
  free_block(&session->state);
  free(session);
}

void model_reset(model_session *session) {
  if (!session) return;
  pthread_mutex_lock(&session->mutex);
  bind_sizes(&session->frame, &session->build->reset, NULL);
  run_program(&session->frame, &session->build->reset);
  pthread_mutex_unlock(&session->mutex);
}

size_t model_state_size(void) { return sizeof state_header + STATE_BYTES; }

static model_status check_saved_state(const model_session *session, const void *data, size_t size,
                                      model_error *error) {
  if (!session || !data) return FAIL(error, MODEL_BAD_ARGUMENT, "session or data is a null pointer");
  if (size != model_state_size())
    return FAIL(error, MODEL_BAD_ARGUMENT, "a saved state has %zu bytes, not %zu",
                model_state_size(), size);
  return clear_message(error);
}

model_status model_save(model_session *session, void *data, size_t size, model_error *error) {
  model_status status = check_saved_state(session, data, size, error);
  if (status) return status;
  memcpy(data, state_header, sizeof state_header);
  pthread_mutex_lock(&session->mutex);
  memcpy((char *)data + sizeof state_header, session->state.data, STATE_BYTES);
  pthread_mutex_unlock(&session->mutex);
  return MODEL_OK;
}

model_status model_restore(model_session *session, const void *data, size_t size,
                           model_error *error) {
  model_status status = check_saved_state(session, data, size, error);
  if (status) return status;
  if (memcmp(data, state_header, sizeof state_header))
    return FAIL(error, MODEL_BAD_ARGUMENT, "the data is not a saved state of this model");
  pthread_mutex_lock(&session->mutex);
  memcpy(session->state.data, (const char *)data + sizeof state_header, STATE_BYTES);
  pthread_mutex_unlock(&session->mutex);
  return MODEL_OK;
}
