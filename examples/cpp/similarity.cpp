// Prints how alike each text is to the first. The model runs on the app's own threads, OpenMP's.
//
//   python examples/search/export.py encoder.pyxc
//   pyxc bundle encoder.pyxc --for c --name encoder -o encoder
//   cmake -S examples/cpp -B build -DBUNDLE=$PWD/encoder && cmake --build build
//   build/similarity encoder/encoder.weights "101 4937 102" "101 18401 102" "101 21624 102"
//
// A text is a list of token numbers.

#include <iomanip>
#include <iostream>
#include <iterator>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "encoder.h"

namespace {

template <typename Function, typename... Arguments>
void check(Function function, Arguments... arguments) {
  encoder_error error;
  if (function(arguments..., &error) != ENCODER_OK) throw std::runtime_error(error.message);
}

void parallel_for(void *, size_t count, encoder_task task, void *context) {
#pragma omp parallel for schedule(dynamic)
  for (size_t index = 0; index < count; index++) task(context, index);
}

class Encoder {
 public:
  explicit Encoder(const char *path) {
    encoder_weights *weights;
    check(encoder_load, path, nullptr, &weights);
    weights_.reset(weights);
    encoder_session *session;
    const encoder_options options{0, parallel_for, nullptr};
    check(encoder_open, weights, &options, &session);
    session_.reset(session);
  }

  std::vector<float> embed(const std::vector<int64_t> &ids) {
    const std::vector<int64_t> mask(ids.size(), 1);
    const int64_t shape[] = {1, static_cast<int64_t>(ids.size())};
    int64_t result_shape[2];
    check(encoder_forward_shapes, shape, shape, result_shape);
    std::vector<float> result(result_shape[1]);
    check(encoder_forward, session_.get(), ids.data(), shape, mask.data(), shape, result.data(),
          result.size());
    return result;
  }

 private:
  // The session is declared last, so it is closed first.
  std::unique_ptr<encoder_weights, decltype(&encoder_unload)> weights_{nullptr, encoder_unload};
  std::unique_ptr<encoder_session, decltype(&encoder_close)> session_{nullptr, encoder_close};
};

std::vector<int64_t> parse(const char *text) {
  std::istringstream stream(text);
  return {std::istream_iterator<int64_t>(stream), {}};
}

}  // namespace

int main(int count, char **arguments) try {
  if (count < 4) throw std::runtime_error("usage: similarity WEIGHTS TEXT TEXT...");
  Encoder encoder(arguments[1]);
  const auto first = encoder.embed(parse(arguments[2]));
  for (int at = 3; at < count; at++) {
    const auto other = encoder.embed(parse(arguments[at]));
    std::cout << std::fixed << std::setprecision(4)
              << std::inner_product(first.begin(), first.end(), other.begin(), 0.0f) << '\n';
  }
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
