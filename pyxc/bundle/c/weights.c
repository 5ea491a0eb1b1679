/* ---- Loading the weights. ---- */

struct model_weights {
  const build_t *build;
  const kernel_t *kernels;
  const char *stored;
  /* `mapping` is empty if the caller owns the stored weights. */
  block_t mapping, packed;
};

static model_status choose_build(const char *name, const build_t **chosen, model_error *error) {
  bool is_known = false;
  for (const build_t *build = builds; build < builds + COUNT(builds); build++) {
    if (name && strcmp(name, build->name)) continue;
    is_known = true;
    *chosen = build;
    if (can_run(build->name)) return MODEL_OK;
  }
  if (is_known)
    return FAIL(error, MODEL_UNSUPPORTED_PROCESSOR, "this processor cannot run the %s kernels",
                (*chosen)->name);
  model_status status = FAIL(error, MODEL_BAD_ARGUMENT, "there are no %s kernels; there are", name);
  for (size_t at = 0; at < COUNT(builds); at++)
    add_to_message(error, "%s %s", at ? "," : "", builds[at].name);
  return status;
}

static model_status check_weights(const char *title, const char *data, size_t size,
                                  model_error *error) {
  if (size != WEIGHTS_BYTES)
    return FAIL(error, MODEL_BAD_WEIGHTS,
                "%s is damaged or another model's: it has %zu bytes, not %zu", title, size,
                (size_t)WEIGHTS_BYTES);
  uint32_t total = 0, running = 0;
  for (size_t at = 0; at < size; at += 4) {
    uint32_t word;
    memcpy(&word, data + at, 4);
    running += total += word;
  }
  if (total != weights_checksum[0] || running != weights_checksum[1])
    return FAIL(error, MODEL_BAD_WEIGHTS,
                "%s is damaged or another model's: it does not match its checksum", title);
  return MODEL_OK;
}

static void start_frame(frame_t *frame, const model_weights *weights) {
  frame->kernels = weights->kernels;
  frame->spaces[WEIGHTS] = (char *)weights->stored;
  frame->spaces[PACKED] = weights->packed.data;
}

static model_status pack_weights(model_weights *weights, model_error *error) {
  const program_t *pack = &weights->build->pack;
  frame_t *frame = calloc(1, sizeof *frame);
  if (!frame) return FAIL(error, MODEL_NO_RESOURCES, "cannot allocate memory to pack the weights");
  bind_sizes(frame, pack, NULL);
  block_t workspace = {NULL, 0};
  model_status status = grow_block(&weights->packed, weights->build->packed_bytes, error);
  if (!status) status = grow_block(&workspace, (size_t)frame->sizes[pack->workspace], error);
  if (!status) {
    start_frame(frame, weights);
    frame->spaces[WORKSPACE] = workspace.data;
    run_program(frame, pack);
  }
  free_block(&workspace);
  free(frame);
  return status;
}

static model_status load_weights(const char *title, const void *data, size_t size,
                                 const char *kernels, model_weights **loaded, model_error *error) {
  const build_t *build = NULL;
  model_status status = choose_build(kernels, &build, error);
  if (!status) status = check_weights(title, data, size, error);
  if (status) return status;
  model_weights *weights = calloc(1, sizeof *weights);
  if (!weights) return FAIL(error, MODEL_NO_RESOURCES, "cannot allocate the weights");
  weights->build = build;
  weights->kernels = build->query(LIBRARY_VERSION, empty_environment)->kernels;
  weights->stored = data;
  if ((status = pack_weights(weights, error))) {
    model_unload(weights);
    return status;
  }
  *loaded = weights;
  return clear_message(error);
}

model_status model_load_memory(const void *data, size_t size, const char *kernels,
                               model_weights **weights, model_error *error) {
  if (weights) *weights = NULL;
  if (!data || !weights) return FAIL(error, MODEL_BAD_ARGUMENT, "data or weights is a null pointer");
  if ((uintptr_t)data % 64) return FAIL(error, MODEL_BAD_ARGUMENT, "data is not aligned to 64 bytes");
  return load_weights("the data", data, size, kernels, weights, error);
}

static model_status map_file(const char *path, block_t *mapping, model_error *error) {
  struct stat facts;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int failure = file < 0 || fstat(file, &facts) ? errno : S_ISDIR(facts.st_mode) ? EISDIR : 0;
  if (!failure && facts.st_size) {
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) failure = errno;
    else *mapping = (block_t){data, (size_t)facts.st_size};
  }
  if (file >= 0) close(file);
  if (failure) return FAIL(error, MODEL_BAD_WEIGHTS, "%s cannot be read: %s", path, strerror(failure));
  return MODEL_OK;
}

model_status model_load(const char *path, const char *kernels, model_weights **weights,
                        model_error *error) {
  if (weights) *weights = NULL;
  if (!path || !weights) return FAIL(error, MODEL_BAD_ARGUMENT, "path or weights is a null pointer");
  block_t mapping = {NULL, 0};
  model_status status = map_file(path, &mapping, error);
  if (!status) status = load_weights(path, mapping.data, mapping.size, kernels, weights, error);
  if (status) {
    free_block(&mapping);
    return status;
  }
  /* Only the pages that calls read come back, and not those of the weights that are now packed. */
  madvise(mapping.data, mapping.size, MADV_DONTNEED);
  (*weights)->mapping = mapping;
  return MODEL_OK;
}

const char *model_kernels(const model_weights *weights) {
  return weights ? weights->build->name : NULL;
}

void model_unload(model_weights *weights) {
  if (!weights) return;
  free_block(&weights->packed);
  free_block(&weights->mapping);
  free(weights);
}
