/* ---- Sizes, and the checks of a call's shapes. ---- */

/* The result of an overflow or of a division by zero, and of all that follows from one. */
#define UNDEFINED INT64_MIN

static int64_t apply_operator(operator_t op, int64_t x, int64_t y) {
  int64_t result;
  if (x == UNDEFINED || y == UNDEFINED) return UNDEFINED;
  switch (op) {
    case ADD: return __builtin_add_overflow(x, y, &result) ? UNDEFINED : result;
    case MULTIPLY: return __builtin_mul_overflow(x, y, &result) ? UNDEFINED : result;
    case DIVIDE: return y ? x / y - (x % y && (x < 0) != (y < 0)) : UNDEFINED;
    case EQUAL: return x == y;
    case NOT_EQUAL: return x != y;
    case LESS: return x < y;
    case LESS_EQUAL: return x <= y;
    case AND: return x && y;
    default: return x || y;
  }
}

/* Returns whether every row is defined. */
static bool evaluate_sizes(const size_row_t *rows, size_t count, const int64_t *const *shapes,
                           int64_t *values) {
  bool are_defined = true;
  for (size_t at = 0; at < count; at++) {
    size_row_t each = rows[at];
    values[at] = each.op == CONSTANT ? each.first
                 : each.op == AXIS   ? shapes[each.first][each.second]
                                     : apply_operator(each.op, values[each.first], values[each.second]);
    are_defined &= values[at] != UNDEFINED;
  }
  return are_defined;
}

static model_status refuse_shapes(const model_entry_info *entry, const int64_t *const *shapes,
                                  const char *reason, model_error *error) {
  model_status status = FAIL(error, MODEL_BAD_ARGUMENT, "%s(): %s; got", entry->name, reason);
  for (size_t at = 0; at < entry->argument_count; at++) {
    add_to_message(error, "%s %s [", at ? "," : "", entry->arguments[at].name);
    for (size_t axis = 0; axis < entry->arguments[at].rank; axis++)
      add_to_message(error, "%s%" PRId64, axis ? ", " : "", shapes[at][axis]);
    add_to_message(error, "]");
  }
  return status;
}

/* Fills `values` with the signature's sizes. */
static model_status check_shapes(size_t entry, const int64_t *const *shapes, int64_t *values,
                                 model_error *error) {
  if (entry >= COUNT(signatures))
    return FAIL(error, MODEL_BAD_ARGUMENT, "there is no entry point number %zu", entry);
  const signature_t *signature = &signatures[entry];
  const model_entry_info *info = &signature->info;
  for (size_t at = 0; at < info->argument_count; at++)
    if (info->arguments[at].rank && !(shapes && shapes[at]))
      return FAIL(error, MODEL_BAD_ARGUMENT, "%s(): the shape of %s is a null pointer", info->name,
                  info->arguments[at].name);
  bool are_defined = evaluate_sizes(signature->sizes, signature->size_count, shapes, values);
  for (size_t at = 0; at < signature->requirement_count; at++)
    if (values[signature->requirements[at].holds] <= 0)
      return refuse_shapes(info, shapes, signature->requirements[at].message, error);
  return are_defined ? MODEL_OK : refuse_shapes(info, shapes, "the sizes are too large", error);
}

const model_entry_info *model_entry(size_t entry) {
  return entry < COUNT(signatures) ? &signatures[entry].info : NULL;
}

model_status model_shapes(size_t entry, const int64_t *const *argument_shapes,
                          int64_t *const *result_shapes, model_error *error) {
  int64_t values[MAX_SIGNATURE_SIZES];
  model_status status = check_shapes(entry, argument_shapes, values, error);
  if (status) return status;
  const signature_t *signature = &signatures[entry];
  for (size_t at = 0; result_shapes && at < signature->info.result_count; at++)
    for (size_t axis = 0; result_shapes[at] && axis < signature->info.results[at].rank; axis++)
      result_shapes[at][axis] = values[signature->results[at].shape[axis]];
  return clear_message(error);
}
