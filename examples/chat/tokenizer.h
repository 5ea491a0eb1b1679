/* SmolLM2's tokenizer, a byte-level BPE, over the tables that export.py writes. */

#ifndef TOKENIZER_H
#define TOKENIZER_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef struct tokenizer tokenizer;

/* Gives NULL if the file is missing or damaged. */
tokenizer *tokenizer_load(const char *path);
void tokenizer_free(tokenizer *self);

/* Gives the count of the tokens. `ids` needs room for one for each byte of the text. */
size_t tokenizer_encode(const tokenizer *self, const char *text, size_t size, int64_t *ids);

/* Writes a token's bytes, which may be part of a character. A special token has none. */
void tokenizer_print(const tokenizer *self, int64_t id, FILE *file);

#endif
