// Adam with its clipping, and the Polyak step, each over a whole tree of weights in one call.
//
// Each result shares its memory with the argument that it replaces, so these work in place.

#include <cmath>

#include "ffi.h"

namespace tolman {

// The arguments are the settings, each leaf's gradient, each leaf, and then the pieces of the two
// moments. A leaf under `large` numbers is in the first piece, and any other has a piece of its own.
void adam(const Call& call) {
  require(call.argument(0).size() == 5, "Adam has five settings.");
  const float* settings = call.argument(0).data;
  const float rate = settings[0], count = settings[1], epsilon = settings[2], longest = settings[3];
  const Size large = settings[4], leaves = call.arguments() - call.results() - 1;
  const Size pieces = (call.results() - leaves) / 2;
  float squares = 0;
  for (Size i = 0; i < leaves && std::isfinite(longest); ++i)
    squares += arithmetic->sum_of_squares(call.argument(1 + i).data, call.argument(1 + i).size());
  const float length = std::sqrt(squares);
  const AdamStep step = {length < longest ? 1 : longest / length, rate, 1 - std::pow(0.9f, count),
                         1 - std::pow(0.999f, count), epsilon};
  for (Size i = 0, joined = 0, last_piece = 0; i < leaves; ++i) {
    const Buffer gradient = call.argument(1 + i), weights = call.result(i);
    const Size size = weights.size(), piece = size < large ? 0 : ++last_piece;
    const Size offset = piece ? 0 : (joined += size) - size;
    const Buffer mean = call.result(leaves + piece), square = call.result(leaves + pieces + piece);
    require(gradient.size() == size && offset + size <= mean.size() && mean.size() == square.size(),
            "Adam's state does not fit the weights.");
    arithmetic->adam(step, size, gradient.data, weights.data, mean.data + offset, square.data + offset);
  }
}

// The arguments are the share to move by, each leaf of the source, and each leaf of the target.
void polyak(const Call& call) {
  require(call.argument(0).size() == 1, "The share is one number.");
  for (Size i = 0; i < call.results(); ++i) {
    const Buffer source = call.argument(1 + i), target = call.result(i);
    require(source.size() == target.size(), "A target does not fit its source.");
    arithmetic->polyak(*call.argument(0).data, target.size(), source.data, target.data);
  }
}

}  // namespace tolman
