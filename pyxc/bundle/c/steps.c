/* ---- Runs a program's steps. ---- */

/* What a program runs with. */
typedef struct {
  const kernel_t *kernels;
  char *spaces[SPACE_COUNT];
  int64_t sizes[MAX_PROGRAM_SIZES];
  model_options options;
} frame_t;

/* A step with its operands looked up. The tasks of its wave up to `end` are its own or earlier. */
typedef struct {
  const step_t *step;
  size_t count, end;
  dispatch_t dispatch;
  uint32_t words[MAX_WORDS];
  void *buffers[MAX_BUFFERS];
} launch_t;

typedef struct {
  const kernel_t *kernels;
  launch_t launches[MAX_WAVE];
} wave_t;

static void prepare_launch(launch_t *launch, const frame_t *frame, const program_t *program,
                           const step_t *step) {
  size_t next = step->first_operand;
  for (int at = 0; at < step->size_count; at++) {
    uint64_t size = (uint64_t)frame->sizes[program->operands[next++]];
    launch->words[2 * at] = (uint32_t)size;
    launch->words[2 * at + 1] = (uint32_t)(size >> 32);
  }
  for (int at = 0; at < step->buffer_count; at++, next += 2)
    launch->buffers[at] =
        frame->spaces[program->operands[next]] + frame->sizes[program->operands[next + 1]];
  int64_t count = frame->sizes[step->extent];
  launch->step = step;
  launch->count = count > 0 ? (size_t)count : 0;
  launch->dispatch = (dispatch_t){.words = launch->words, .buffers = launch->buffers};
}

static void fill_bytes(char *target, size_t size, uint32_t pattern) {
  if (pattern == (pattern & 0xFF) * 0x01010101u) {
    memset(target, (int)(pattern & 0xFF), size);
    return;
  }
  for (size_t at = 0; at + 4 <= size; at += 4) memcpy(target + at, &pattern, 4);
  memcpy(target + size / 4 * 4, &pattern, size % 4);
}

static void run_task(void *own_wave, size_t index) {
  const wave_t *wave = own_wave;
  const launch_t *launch = wave->launches;
  while (index >= launch->end) launch++;
  if (launch->step->kind == KERNEL) {
    workgroup_t group = {.x = (uint32_t)(index + launch->count - launch->end) * WORKGROUPS_IN_TASK};
    wave->kernels[launch->step->operand](empty_environment, &launch->dispatch, &group);
  } else if (launch->step->kind == COPY) {
    memcpy(launch->buffers[1], launch->buffers[0], launch->count);
  } else {
    fill_bytes(launch->buffers[0], launch->count, launch->step->operand);
  }
}

/* The app's threads get their own floating-point mode back. */
static void run_task_as_guest(void *wave, size_t index) {
  uint64_t mode = get_float_mode();
  set_kernel_float_mode();
  run_task(wave, index);
  set_float_mode(mode);
}

static void run_wave(const model_options *options, wave_t *wave, size_t tasks) {
  if (tasks > 1 && options->parallel_for) {
    model_task task = options->parallel_for == run_on_pool ? run_task : run_task_as_guest;
    options->parallel_for(options->pool, tasks, task, wave);
  } else {
    for (size_t index = 0; index < tasks; index++) run_task(wave, index);
  }
}

/* The frame must have the program's sizes. Returns the number of a check that failed, or -1. */
static int32_t run_program(const frame_t *frame, const program_t *program) {
  uint64_t mode = get_float_mode();
  set_kernel_float_mode();
  int32_t failed = -1;
  wave_t wave;
  wave.kernels = frame->kernels;
  launch_t *launch = wave.launches;
  for (size_t next = 0, tasks = 0; next < program->step_count && failed < 0;) {
    const step_t *step = &program->steps[next++];
    prepare_launch(launch, frame, program, step);
    if (step->kind == JUMP) {
      if (!step->buffer_count || !*(const char *)launch->buffers[0]) next = step->operand;
    } else if (step->kind == CHECK) {
      memcpy(&failed, launch->buffers[0], sizeof failed);
    } else {
      launch->end = tasks += step->kind == KERNEL ? launch->count : 1;
      launch++;
      if (step->ends_wave) {
        run_wave(&frame->options, &wave, tasks);
        launch = wave.launches;
        tasks = 0;
      }
    }
  }
  set_float_mode(mode);
  return failed;
}

/* Evaluates the program's sizes, and returns whether it can run with them. */
static bool bind_sizes(frame_t *frame, const program_t *program, const int64_t *const *shapes) {
  bool fits = evaluate_sizes(program->sizes, program->size_count, shapes, frame->sizes);
  for (size_t at = 0; fits && at < program->step_count; at++)
    fits = program->steps[at].kind != KERNEL ||
           frame->sizes[program->steps[at].extent] <= UINT32_MAX / WORKGROUPS_IN_TASK;
  return fits;
}
