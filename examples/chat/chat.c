/* The chat of app.py, with no Python.

     python examples/chat/export.py chat.pyxc
     pyxc bundle chat.pyxc --for c -o chat
     cc -O2 -Ichat examples/chat/chat.c examples/chat/tokenizer.c chat/model.c \
         chat/model_kernels.o -lm -pthread
     ./a.out chat/model.weights chat.pyxc/tokenizer.txt */

#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "tokenizer.h"

/* The model's chat template. Each turn begins by ending the one before it. */
#define OPENING \
  "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
#define END "<|im_end|>"
#define TURN END "\n<|im_start|>user\n%s" END "\n<|im_start|>assistant\n"

enum { LONGEST_ANSWER = 256 };

typedef struct {
  model_session *session;
  tokenizer *words;
  int64_t vocabulary, end;
  float *logits;
  model_error error;
} chat_t;

static void *allocate(size_t size) {
  void *memory = malloc(size);
  if (!memory) perror("chat"), exit(1);
  return memory;
}

/* The session's state holds the conversation so far, so it reads only what is new. */
static model_status feed(chat_t *chat, const int64_t *ids, size_t count) {
  int64_t shape[2] = {1, (int64_t)count};
  size_t capacity = (size_t)chat->vocabulary;
  return model_forward(chat->session, ids, shape, chat->logits, capacity, &chat->error);
}

static model_status ask(chat_t *chat, const char *opening, const char *question) {
  size_t room = strlen(opening) + strlen(question) + sizeof TURN;
  char *prompt = allocate(room);
  int64_t *ids = allocate(room * sizeof *ids);
  size_t size = (size_t)snprintf(prompt, room, "%s" TURN, opening, question);
  model_status status = feed(chat, ids, tokenizer_encode(chat->words, prompt, size, ids));
  free(prompt);
  free(ids);
  return status;
}

static model_status answer(chat_t *chat) {
  model_status status = MODEL_OK;
  for (int count = 0; !status && count < LONGEST_ANSWER; count++) {
    int64_t best = 0;
    for (int64_t id = 1; id < chat->vocabulary; id++)
      if (chat->logits[id] > chat->logits[best]) best = id;
    if (best == chat->end) break;
    tokenizer_print(chat->words, best, stdout);
    fflush(stdout);
    status = feed(chat, &best, 1);
  }
  return status;
}

static void converse(chat_t *chat) {
  const char *opening = OPENING;
  char *line = NULL;
  for (size_t room = 0; printf("> "), fflush(stdout), getline(&line, &room, stdin) > 0; puts("")) {
    line[strcspn(line, "\n")] = '\0';
    if (ask(chat, opening, line) || answer(chat)) {
      printf("\n[A new conversation begins: %s]", chat->error.message);
      model_reset(chat->session);
      opening = OPENING;
    } else {
      opening = "";
    }
  }
  puts("");
  free(line);
}

int main(int count, char **arguments) {
  chat_t chat = {.error = {"usage: chat WEIGHTS TOKENIZER"}};
  model_weights *weights = NULL;
  int64_t ids[sizeof END], one[2] = {1, 1};
  int status = 1;
  if (count != 3 || model_load(arguments[1], NULL, &weights, &chat.error) ||
      model_open(weights, NULL, &chat.session, &chat.error) ||
      model_forward_shapes(one, &chat.vocabulary, &chat.error)) {
    fprintf(stderr, "%s\n", chat.error.message);
  } else if (!(chat.words = tokenizer_load(arguments[2])) ||
             tokenizer_encode(chat.words, END, strlen(END), ids) != 1) {
    fprintf(stderr, "%s is not the tokenizer.txt that export.py writes\n", arguments[2]);
  } else {
    chat.end = ids[0];
    chat.logits = allocate((size_t)chat.vocabulary * sizeof *chat.logits);
    converse(&chat);
    status = 0;
  }
  free(chat.logits);
  tokenizer_free(chat.words);
  model_close(chat.session);
  model_unload(weights);
  return status;
}
