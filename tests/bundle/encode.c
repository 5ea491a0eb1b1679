/* Prints a line of tokens for each text on its input. A null byte ends a text. */

#define _POSIX_C_SOURCE 200809L

#include <stdlib.h>

#include "tokenizer.h"

int main(int count, char **arguments) {
  tokenizer *words = tokenizer_load(arguments[1]);
  if (!words) return 1;
  char *text = NULL;
  size_t room = 0;
  for (ssize_t size; (size = getdelim(&text, &room, 0, stdin) - 1) >= 0; puts("")) {
    int64_t *ids = malloc(size * sizeof *ids);
    size_t tokens = tokenizer_encode(words, text, size, ids);
    for (size_t at = 0; at < tokens; at++) printf("%d ", (int)ids[at]);
    free(ids);
  }
  free(text);
  tokenizer_free(words);
}
