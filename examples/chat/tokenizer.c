#include "tokenizer.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { CHARACTERS = 0x110000, LONGEST_TOKEN = 255, LONGEST_TABLE = 1 << 24 };
enum { OTHER = 0, LETTER = 'L', NUMBER = 'N', SPACE = 'S' };

typedef struct {
  char *bytes;
  size_t size;
  bool is_special;
} token_t;

typedef struct {
  int left, right, result, rank;
} merge_t;

struct tokenizer {
  int token_count, special_count, merge_count;
  token_t *tokens;
  int *specials;
  merge_t *merges; /* Sorted by their pairs. */
  int of_byte[256];
  char kinds[CHARACTERS];
};

static int compare_pairs(const void *first, const void *second) {
  const merge_t *x = first, *y = second;
  return x->left != y->left ? x->left - y->left : x->right - y->right;
}

/* Reading the tables. Each is a count, and then that many lines. */

static bool read_count(FILE *file, int *count) {
  return fscanf(file, "%9d", count) == 1 && *count > 0 && *count < LONGEST_TABLE;
}

static bool read_tokens(tokenizer *self, FILE *file) {
  if (!read_count(file, &self->token_count)) return false;
  self->tokens = calloc((size_t)self->token_count, sizeof *self->tokens);
  self->specials = calloc((size_t)self->token_count, sizeof *self->specials);
  if (!self->tokens || !self->specials) return false;
  memset(self->of_byte, -1, sizeof self->of_byte);
  for (int id = 0, is_special; id < self->token_count; id++) {
    token_t *token = &self->tokens[id];
    char hex[2 * LONGEST_TOKEN + 1];
    if (fscanf(file, "%1d %510[0-9a-f]", &is_special, hex) != 2 || strlen(hex) % 2) return false;
    if (!(token->bytes = malloc(token->size = strlen(hex) / 2))) return false;
    for (size_t at = 0; at < token->size; at++)
      sscanf(hex + 2 * at, "%2hhx", (unsigned char *)&token->bytes[at]);
    token->is_special = is_special;
    if (is_special)
      self->specials[self->special_count++] = id;
    else if (token->size == 1)
      self->of_byte[(unsigned char)token->bytes[0]] = id;
  }
  return true;
}

static bool read_merges(tokenizer *self, FILE *file) {
  if (!read_count(file, &self->merge_count)) return false;
  if (!(self->merges = calloc((size_t)self->merge_count, sizeof *self->merges))) return false;
  for (int rank = 0; rank < self->merge_count; rank++) {
    merge_t *merge = &self->merges[rank];
    if (fscanf(file, "%9d %9d %9d", &merge->left, &merge->right, &merge->result) != 3) return false;
    merge->rank = rank;
  }
  qsort(self->merges, (size_t)self->merge_count, sizeof *self->merges, compare_pairs);
  return true;
}

static bool read_kinds(tokenizer *self, FILE *file) {
  int count, first, last;
  char kind;
  if (!read_count(file, &count)) return false;
  while (count--) {
    if (fscanf(file, " %c %9d %9d", &kind, &first, &last) != 3) return false;
    if (first < 0 || first > last || last >= CHARACTERS) return false;
    memset(self->kinds + first, kind, (size_t)(last - first + 1));
  }
  return true;
}

tokenizer *tokenizer_load(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) return NULL;
  tokenizer *self = calloc(1, sizeof *self);
  bool is_whole = self && read_tokens(self, file) && read_merges(self, file) && read_kinds(self, file);
  fclose(file);
  if (!is_whole) tokenizer_free(self);
  return is_whole ? self : NULL;
}

void tokenizer_free(tokenizer *self) {
  if (!self) return;
  for (int id = 0; self->tokens && id < self->token_count; id++) free(self->tokens[id].bytes);
  free(self->tokens);
  free(self->specials);
  free(self->merges);
  free(self);
}

/* Splitting text into words. */

/* Steps over a character of UTF-8, and gives its kind. A stray byte is a character of its own. */
static int next_kind(const tokenizer *self, const char **at, const char *end) {
  unsigned first = (unsigned char)*(*at)++;
  if (first < 0x80) return self->kinds[first];
  int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
  if (!more || end - *at < more) return OTHER;
  unsigned code = first & (0x3Fu >> more);
  for (int byte = 0; byte < more; byte++) {
    if (((*at)[byte] & 0xC0) != 0x80) return OTHER;
    code = code << 6 | ((*at)[byte] & 0x3F);
  }
  *at += more;
  return code < CHARACTERS ? self->kinds[code] : OTHER;
}

/* Numbers are split off one by one, so the end of the text looks like one. */
static int kind_at(const tokenizer *self, const char *at, const char *end) {
  return at < end ? next_kind(self, &at, end) : NUMBER;
}

static bool starts_with(const char *at, const char *end, const char *start, size_t size) {
  return (size_t)(end - at) >= size && !memcmp(at, start, size);
}

/* A word is a contraction, a number, or a run of one kind with perhaps a space before it. */
static const char *end_of_word(const tokenizer *self, const char *start, const char *end) {
  static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", NULL};
  for (const char *const *each = contractions; *each; each++)
    if (starts_with(start, end, *each, strlen(*each))) return start + strlen(*each);
  const char *at = start, *last = start;
  if (*at == ' ' && kind_at(self, at + 1, end) != NUMBER) last = ++at;
  int kind = next_kind(self, &at, end);
  if (kind == NUMBER) return at;
  while (kind_at(self, at, end) == kind) {
    last = at;
    next_kind(self, &at, end);
  }
  /* A run of spaces leaves its last to the word that follows. */
  return kind == SPACE && last > start && kind_at(self, at, end) != NUMBER ? last : at;
}

/* The id of the longest special token that starts here, or -1. */
static int special_at(const tokenizer *self, const char *at, const char *end) {
  int best = -1;
  for (const int *id = self->specials; id < self->specials + self->special_count; id++) {
    const token_t *token = &self->tokens[*id];
    bool is_longer = best < 0 || token->size > self->tokens[best].size;
    if (is_longer && starts_with(at, end, token->bytes, token->size)) best = *id;
  }
  return best;
}

/* Encoding. */

/* Starts from the bytes, and merges the pair of the lowest rank until none is left. */
static size_t encode_word(const tokenizer *self, const char *at, const char *end, int64_t *ids) {
  size_t count = 0;
  for (; at < end; at++)
    if ((ids[count] = self->of_byte[(unsigned char)*at]) >= 0) count++;
  for (;; count--) {
    const merge_t *best = NULL;
    size_t place = 0;
    for (size_t left = 0; left + 1 < count; left++) {
      merge_t pair = {.left = (int)ids[left], .right = (int)ids[left + 1]};
      const merge_t *merge =
          bsearch(&pair, self->merges, (size_t)self->merge_count, sizeof pair, compare_pairs);
      if (merge && (!best || merge->rank < best->rank)) best = merge, place = left;
    }
    if (!best) return count;
    ids[place] = best->result;
    memmove(ids + place + 1, ids + place + 2, (count - place - 2) * sizeof *ids);
  }
}

size_t tokenizer_encode(const tokenizer *self, const char *text, size_t size, int64_t *ids) {
  size_t count = 0;
  for (const char *end = text + size; text < end;) {
    const char *stop = text;
    int special = -1;
    while (stop < end && (special = special_at(self, stop, end)) < 0) stop++;
    for (const char *next; text < stop; text = next) {
      next = end_of_word(self, text, stop);
      count += encode_word(self, text, next, ids + count);
    }
    if (special >= 0) {
      ids[count++] = special;
      text += self->tokens[special].size;
    }
  }
  return count;
}

void tokenizer_print(const tokenizer *self, int64_t id, FILE *file) {
  if (id >= 0 && id < self->token_count && !self->tokens[id].is_special)
    fwrite(self->tokens[id].bytes, 1, self->tokens[id].size, file);
}
