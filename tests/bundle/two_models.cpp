// For test_c.py. It calls two bundles, and then one of them with what only C can pass.

#include <cstdio>
#include <numeric>

#include "model.h"
#include "other.h"

int main(int, char **arguments) {
  model_weights *weights;
  model_session *session;
  other_weights *other_stored;
  other_session *other;
  if (model_load(arguments[1], nullptr, &weights, nullptr) ||
      model_open(weights, nullptr, &session, nullptr) ||
      other_load("other.weights", nullptr, &other_stored, nullptr) ||
      other_open(other_stored, nullptr, &other, nullptr))
    return 1;

  float input[65] = {0}, scores[8], pair[] = {1, 2}, sums[2];
  const int64_t two[] = {2};
  model_error error;
  auto call = [&](const float *x, int64_t rows, size_t capacity) {
    const int64_t shape[] = {rows, 64};
    int status = model_forward(session, x, shape, scores, capacity, &error);
    std::printf("%d %s\n", status, error.message);
  };
  // It need not be aligned.
  call(input + 1, 1, 8);
  other_load_(other, pair, two, pair, two, pair, two, sums, 2, nullptr);
  std::printf("%.2f %g %g\n", std::accumulate(scores, scores + 8, 0.0), sums[0], sums[1]);
  call(input, 1, 7);
  call(nullptr, 1, 8);
  call(input, -1, 8);
  call(input, INT64_C(1) << 62, 8);
  int status = model_load(arguments[1], "sse", &weights, &error);
  std::printf("%d %.24s\n", status, error.message);
}
