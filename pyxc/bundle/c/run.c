/* ---- The command. ---- */

static const char usage[] =
    "usage: run --input FILE... [--output FILE...] [options]\n"
    "  --input FILE     a .npy file; once for each argument\n"
    "  --output FILE    a .npy file; once for each result\n"
    "  --entry NAME     the entry point, if there are several\n"
    "  --seed N         for a model that draws random numbers\n"
    "  --weights FILE   by default, model.weights beside this program\n"
    "  --threads N      by default, one for each core\n"
    "  --kernels NAME   by default, the fastest that this processor runs\n"
    "  --benchmark      time repeated calls\n";

typedef struct {
  const char **inputs, **outputs, *entry, *weights, *kernels;
  size_t input_count, output_count;
  uint64_t seed;
  model_options options;
  bool benchmark;
} settings_t;

static double read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static uint64_t parse_number(const char *flag, const char *text, uint64_t most) {
  char *end;
  errno = 0;
  uint64_t number = strtoull(text, &end, 10);
  if (end == text || *end || errno || number > most) die("%s cannot be %s", flag, text);
  return number;
}

static void print_entry_points(void) {
  const model_entry_info *entry;
  for (size_t number = 0; (entry = model_entry(number)); number++) {
    printf("\nEntry point %s\n", entry->name);
    for (size_t at = 0; at < entry->argument_count + entry->result_count; at++) {
      bool is_taken = at < entry->argument_count;
      model_tensor_info each =
          is_taken ? entry->arguments[at] : entry->results[at - entry->argument_count];
      printf("  %s %s: %s, of rank %zu\n", is_taken ? "takes" : "gives", each.name, each.dtype,
             each.rank);
    }
  }
}

static settings_t parse_settings(int count, char **words) {
  settings_t settings = {.inputs = allocate((size_t)count, sizeof(char *)),
                         .outputs = allocate((size_t)count, sizeof(char *)),
                         .seed = (uint64_t)(read_clock(CLOCK_REALTIME) * 1e6)};
  for (int at = 1; at < count; at++) {
    const char *flag = words[at];
    if (!strcmp(flag, "--help") || !strcmp(flag, "-h")) {
      fputs(usage, stdout);
      print_entry_points();
      exit(0);
    }
    if (!strcmp(flag, "--benchmark")) {
      settings.benchmark = true;
      continue;
    }
    const char *value = words[++at];
    if (!value) die("%s needs a value, or is no flag\n%s", flag, usage);
    if (!strcmp(flag, "--input")) settings.inputs[settings.input_count++] = value;
    else if (!strcmp(flag, "--output")) settings.outputs[settings.output_count++] = value;
    else if (!strcmp(flag, "--entry")) settings.entry = value;
    else if (!strcmp(flag, "--weights")) settings.weights = value;
    else if (!strcmp(flag, "--kernels")) settings.kernels = value;
    else if (!strcmp(flag, "--seed")) settings.seed = parse_number(flag, value, UINT64_MAX);
    else if (!strcmp(flag, "--threads")) settings.options.threads = (int)parse_number(flag, value, INT32_MAX);
    else die("there is no flag %s\n%s", flag, usage);
  }
  return settings;
}

static size_t find_entry(const char *name) {
  if (!name && !model_entry(1)) return 0;
  for (size_t number = 0; model_entry(number); number++)
    if (!strcmp(model_entry(number)->name, name ? name : "forward")) return number;
  if (!name) die("there are several entry points, so name one with --entry; --help lists them");
  die("there is no entry point %s; --help lists them", name);
}

static const char *find_weights(char path[4096]) {
  static const char file[] = "/model.weights";
  if (readlink("/proc/self/exe", path, 4096 - sizeof file) < 0) return file + 1;
  strcpy(strrchr(path, '/'), file);
  return path;
}

/* The arguments or the results of a call. */
typedef struct {
  void **data;
  int64_t **shapes;
  size_t *counts, length;
} tensors_t;

static tensors_t new_tensors(const model_tensor_info *infos, size_t length) {
  tensors_t tensors = {allocate(length, sizeof(void *)), allocate(length, sizeof(int64_t *)),
                       allocate(length, sizeof(size_t)), length};
  for (size_t at = 0; at < length; at++) tensors.shapes[at] = allocate(infos[at].rank, sizeof(int64_t));
  return tensors;
}

static void free_tensors(tensors_t tensors) {
  for (size_t at = 0; at < tensors.length; at++) {
    free(tensors.data[at]);
    free(tensors.shapes[at]);
  }
  free(tensors.data);
  free(tensors.shapes);
  free(tensors.counts);
}

/* Returns the seconds that the call took. */
static double call_entry(model_session *session, size_t entry, tensors_t arguments,
                         tensors_t results, uint64_t seed) {
  model_error error;
  double start = read_clock(CLOCK_MONOTONIC);
  if (model_call(session, entry, arguments.data, (const int64_t *const *)arguments.shapes,
                 results.data, results.counts, seed, &error))
    die("%s", error.message);
  return read_clock(CLOCK_MONOTONIC) - start;
}

static int compare_times(const void *first, const void *second) {
  double x = *(const double *)first, y = *(const double *)second;
  return (x > y) - (x < y);
}

static void time_calls(model_session *session, size_t entry, tensors_t arguments, tensors_t results) {
  enum { SECONDS = 2, MIN_CALLS = 5, MAX_CALLS = 10000 };
  double times[MAX_CALLS], total = 0;
  size_t count = 0;
  while (count < (total < SECONDS ? MAX_CALLS : MIN_CALLS)) {
    model_reset(session);
    total += times[count++] = call_entry(session, entry, arguments, results, 0);
  }
  qsort(times, count, sizeof *times, compare_times);
  printf("%zu calls: median %.3f ms, best %.3f ms\n", count, times[count / 2] * 1e3, times[0] * 1e3);
}

int main(int count, char **words) {
  settings_t settings = parse_settings(count, words);
  size_t number = find_entry(settings.entry);
  const model_entry_info *entry = model_entry(number);
  if (settings.input_count != entry->argument_count)
    die("%s takes %zu tensors, but there are %zu of --input", entry->name, entry->argument_count,
        settings.input_count);
  if (settings.output_count && settings.output_count != entry->result_count)
    die("%s gives %zu tensors, but there are %zu of --output", entry->name, entry->result_count,
        settings.output_count);

  model_error error;
  tensors_t arguments = new_tensors(entry->arguments, entry->argument_count);
  tensors_t results = new_tensors(entry->results, entry->result_count);
  for (size_t at = 0; at < arguments.length; at++)
    arguments.data[at] = read_npy(settings.inputs[at], &entry->arguments[at], arguments.shapes[at]);
  if (model_shapes(number, (const int64_t *const *)arguments.shapes, results.shapes, &error))
    die("%s", error.message);
  for (size_t at = 0; at < results.length; at++) {
    results.counts[at] = count_elements(&entry->results[at], results.shapes[at]);
    results.data[at] = allocate(results.counts[at], entry->results[at].element_size);
  }

  char beside[4096] = "";
  model_weights *weights;
  model_session *session;
  const char *path = settings.weights ? settings.weights : find_weights(beside);
  if (model_load(path, settings.kernels, &weights, &error) ||
      model_open(weights, &settings.options, &session, &error))
    die("%s", error.message);
  call_entry(session, number, arguments, results, settings.seed);
  for (size_t at = 0; at < results.length; at++) {
    const model_tensor_info *info = &entry->results[at];
    if (settings.output_count)
      write_npy(settings.outputs[at], info, results.shapes[at], results.data[at]);
    printf("%s: %s[", info->name, info->dtype);
    for (size_t axis = 0; axis < info->rank; axis++)
      printf("%s%" PRId64, axis ? ", " : "", results.shapes[at][axis]);
    puts("]");
  }
  if (settings.benchmark) time_calls(session, number, arguments, results);

  model_close(session);
  model_unload(weights);
  free_tensors(arguments);
  free_tensors(results);
  free(settings.inputs);
  free(settings.outputs);
  return 0;
}
