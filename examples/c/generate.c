/* Continues each prompt on a thread of its own, over one copy of a language model's weights.

     python examples/chat/export.py writer.pyxc
     pyxc bundle writer.pyxc --for c --name writer -o writer
     cc -O2 -Iwriter examples/c/generate.c writer/writer.c writer/writer_kernels.o -lm -pthread
     ./a.out writer/writer.weights 504,3575,282,4649,314 19556,28

   A prompt is a list of token numbers, and so is what it prints. */

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "writer.h"

enum { MAX_PROMPT = 1024, NEW_TOKENS = 16 };

typedef struct {
  const writer_weights *weights;
  int64_t prompt[MAX_PROMPT], length, tokens[NEW_TOKENS];
  writer_status status;
  writer_error error;
  pthread_t thread;
} job_t;

static int64_t find_best(const float *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t at = 1; at < count; at++)
    if (scores[at] > scores[best]) best = at;
  return best;
}

/* The session's state is the model's key-value cache. */
static writer_status generate(writer_session *session, job_t *job) {
  int64_t shape[2] = {1, job->length}, one[2] = {1, 1}, vocabulary;
  writer_status status = writer_forward_shapes(shape, &vocabulary, &job->error);
  if (status) return status;
  size_t count = (size_t)vocabulary;
  float *scores = malloc(count * sizeof *scores);
  status = writer_forward(session, job->prompt, shape, scores, count, &job->error);
  for (int at = 0; !status && at < NEW_TOKENS; at++) {
    job->tokens[at] = find_best(scores, vocabulary);
    status = writer_forward(session, &job->tokens[at], one, scores, count, &job->error);
  }
  free(scores);
  return status;
}

static void *run_job(void *own_job) {
  job_t *job = own_job;
  writer_session *session;
  job->status = writer_open(job->weights, &(writer_options){.threads = 2}, &session, &job->error);
  if (!job->status) job->status = generate(session, job);
  writer_close(session);
  return NULL;
}

static void parse_prompt(const char *text, job_t *job) {
  for (char *end; job->length < MAX_PROMPT; text = end + (*end == ',')) {
    job->prompt[job->length] = strtoll(text, &end, 10);
    if (end == text) break;
    job->length++;
  }
}

int main(int count, char **arguments) {
  writer_weights *weights;
  writer_error error = {"usage: generate WEIGHTS PROMPT..."};
  if (count < 3 || writer_load(arguments[1], NULL, &weights, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  int prompts = count - 2, failures = 0;
  job_t *jobs = calloc((size_t)prompts, sizeof *jobs);
  for (int at = 0; at < prompts; at++) {
    jobs[at].weights = weights;
    parse_prompt(arguments[at + 2], &jobs[at]);
    pthread_create(&jobs[at].thread, NULL, run_job, &jobs[at]);
  }
  for (job_t *job = jobs; job < jobs + prompts; job++) {
    pthread_join(job->thread, NULL);
    if (job->status) printf("error %d: %s", job->status, job->error.message);
    for (int at = 0; !job->status && at < NEW_TOKENS; at++)
      printf("%s%" PRId64, at ? "," : "", job->tokens[at]);
    printf("\n");
    failures += job->status != WRITER_OK;
  }
  free(jobs);
  writer_unload(weights);
  return failures ? 1 : 0;
}
