// A stack of dense layers with their norms and activations, forwards and backwards.
//
// A block of rows passes through all the layers while it is in the cache. No sum is ever split
// between blocks, so the number of threads changes no result.

#include <algorithm>

#include "ffi.h"

namespace tolman {
namespace {

constexpr Size kBlock = 48;   // The rows of one task. It is a multiple of a tile's.
constexpr Size kChunk = 288;  // The rows whose gradients are added to the weights' in one pass.

Size blocks(Size rows) { return (rows + kBlock - 1) / kBlock; }

struct Layer {
  Matrix weight;
  const float* bias;
  bool is_activated;
  float* packed = nullptr;
  // What the backward pass reads: the output and, with layer norm, what was activated and its scale.
  float *h = nullptr, *z = nullptr, *scales = nullptr;
  float *gradient = nullptr, *packed_gradient = nullptr;

  Size width() const { return weight.columns; }
};

// The arguments begin with x, and end with a weight and a bias for each layer.
struct Stack {
  Matrix x;
  Activation kind;
  std::vector<Layer> layers;
  Size weights = 0;

  Stack(const Call& call, Size first_weight)
      : x(call.argument(0).matrix()), kind{call.flag("is_tanh"), call.flag("layer_norm")} {
    for (Size i = first_weight, inputs = x.columns; i < call.arguments(); i += 2) {
      const Matrix weight = call.argument(i).matrix();
      const Buffer bias = call.argument(i + 1);
      require(weight.rows == inputs && bias.size() == weight.columns, "The layers do not fit together.");
      layers.push_back({weight, bias.data, i + 2 < call.arguments() || call.flag("activates_last")});
      inputs = weight.columns, weights += weight.rows * weight.columns;
    }
    require(!layers.empty(), "There are no layers.");
  }

  Size saved_for_each_row() const {
    Size size = 0;
    for (const Layer& layer : layers)
      if (layer.is_activated) size += kind.layer_norm ? 2 * layer.width() + 1 : layer.width();
    return size;
  }

  void lay_out(std::vector<Layer>& of, float* saved, Size rows) const {
    for (Layer& layer : of)
      if (layer.is_activated) layer.h = layer.z = take(saved, rows * layer.width());
    for (Layer& layer : of)
      if (layer.is_activated && kind.layer_norm) layer.z = take(saved, rows * layer.width());
    for (Layer& layer : of)
      if (layer.is_activated && kind.layer_norm) layer.scales = take(saved, rows);
  }

  static float* take(float*& from, Size size) { return (from += size) - size; }
};

float* at_row(float* rows, Size row, Size width) { return rows ? rows + row * width : nullptr; }

// `row` is where the block begins in the layers' own arrays.
void forward_block(Activation kind, const std::vector<Layer>& layers, Matrix x, Size row, float* y) {
  for (const Layer& layer : layers) {
    const Size width = layer.width();
    float *z = layer.is_activated ? layer.z + row * width : y, *h = at_row(layer.h, row, width);
    arithmetic->multiply(x, {layer.packed, width}, {layer.bias, 0}, z);
    if (!layer.is_activated) return;
    arithmetic->activate(kind, x.rows, width, z, at_row(layer.scales, row, 1), h);
    x = Matrix::dense(h, x.rows, width);
  }
  std::copy_n(x.data, x.rows * x.columns, y);
}

// From the gradient of y to that of each layer's product, and to that of x if `dx` is given.
void backward_block(const Stack& stack, Size row, Size row_in_chunk, Matrix dy, float* dx) {
  const float* dh = dy.data;
  for (Size i = stack.layers.size(); i-- > 0;) {
    const Layer& layer = stack.layers[i];
    const Size width = layer.width(), inputs = layer.weight.rows;
    float* dz = layer.gradient + row_in_chunk * width;
    if (layer.is_activated)
      arithmetic->differentiate(stack.kind, dy.rows, width, layer.z + row * width,
                                at_row(layer.scales, row, 1), layer.h + row * width, dh, dz);
    else
      std::copy_n(dh, dy.rows * width, dz);
    float* below = i ? stack.layers[i - 1].gradient + row_in_chunk * inputs : dx;
    if (below) arithmetic->multiply(Matrix::dense(dz, dy.rows, width), {layer.packed, inputs}, {}, below);
    dh = below;
  }
}

// Adds a chunk's share to the results from `first` on: each weight's gradient, and its bias's.
void add_weight_gradients(const Call& call, const Stack& stack, Size first, Size row, Size rows) {
  struct Task {
    Matrix left;
    const Layer* layer;
    float* out;
  };
  static constexpr float kOne = 1;
  std::vector<Task> tasks;
  Matrix inputs = stack.x;
  for (const Layer& layer : stack.layers) {
    const Buffer weight = call.result(first++), bias = call.result(first++);
    require(weight.size() == inputs.columns * layer.width() && bias.size() == layer.width(),
            "A gradient has the wrong size.");
    const Matrix left = inputs.part(row, rows).transposed();
    for (Size i = 0; i < left.rows; i += kBlock)
      tasks.push_back({left.part(i, std::min(kBlock, left.rows - i)), &layer, weight.data + i * layer.width()});
    tasks.push_back({{&kOne, 1, rows, 0, 0}, &layer, bias.data});
    arithmetic->pack(Matrix::dense(layer.gradient, rows, layer.width()), layer.packed_gradient);
    inputs = Matrix::dense(layer.h, stack.x.rows, layer.width());
  }
  call.for_each(tasks.size(), rows * stack.weights, [&](Size index) {
    const auto& [left, layer, out] = tasks[index];
    arithmetic->multiply(left, {layer->packed_gradient, layer->width()}, {row ? out : nullptr, layer->width()}, out);
  });
}

thread_local Scratch call_scratch, block_scratch;

}  // namespace

// (x, *weights) to y and, if a second result is asked for, what the backward pass needs.
void dense_forward(const Call& call) {
  Stack stack(call, 1);
  const Size rows = stack.x.rows, outputs = stack.layers.back().width(), each = stack.saved_for_each_row();
  const Buffer y = call.result(0);
  const bool saves = call.results() > 1;
  require(y.size() == rows * outputs && (!saves || call.result(1).size() == rows * each),
          "A result has the wrong size.");
  Size size = 0;
  for (const Layer& layer : stack.layers) size += layer.weight.packed_size();
  float* room = call_scratch.reserve(size);
  for (Layer& layer : stack.layers)
    arithmetic->pack(layer.weight, layer.packed = Stack::take(room, layer.weight.packed_size()));
  if (saves) stack.lay_out(stack.layers, call.result(1).data, rows);
  call.for_each(blocks(rows), rows * stack.weights, [&](Size block) {
    const Size row = block * kBlock;
    std::vector<Layer> layers = stack.layers;
    if (!saves) stack.lay_out(layers, block_scratch.reserve(kBlock * each), kBlock);
    const Matrix x = stack.x.part(row, std::min(kBlock, rows - row));
    forward_block(stack.kind, layers, x, saves ? row : 0, y.data + row * outputs);
  });
}

// (x, saved, dy, *weights) to the gradient of x, or those of the weights, or both in that order.
void dense_backward(const Call& call) {
  Stack stack(call, 3);
  const Size rows = stack.x.rows, inputs = stack.x.columns, chunk = std::min(rows, kChunk);
  const Matrix dy = call.argument(2).matrix();
  const bool of_x = call.results() % 2, of_weights = call.results() > 1;
  float* dx = of_x ? call.result(0).data : nullptr;
  require(call.argument(1).size() == rows * stack.saved_for_each_row() && dy.rows == rows &&
              dy.columns == stack.layers.back().width() && (!of_x || call.result(0).size() == rows * inputs),
          "An array has the wrong size.");
  stack.lay_out(stack.layers, call.argument(1).data, rows);
  Size size = 0;
  for (const Layer& layer : stack.layers)
    size += layer.weight.transposed().packed_size() + 2 * chunk * round_up(layer.width(), kMostLanes);
  float* room = call_scratch.reserve(size);
  for (Layer& layer : stack.layers) {
    layer.packed = Stack::take(room, layer.weight.transposed().packed_size());
    layer.gradient = Stack::take(room, chunk * round_up(layer.width(), kMostLanes));
    layer.packed_gradient = Stack::take(room, chunk * round_up(layer.width(), kMostLanes));
    if (of_x || &layer != &stack.layers[0]) arithmetic->pack(layer.weight.transposed(), layer.packed);
  }
  for (Size first = 0; first < rows; first += kChunk) {
    const Size count = std::min(kChunk, rows - first);
    call.for_each(blocks(count), count * stack.weights, [&](Size block) {
      const Size offset = block * kBlock, row = first + offset;
      backward_block(stack, row, offset, dy.part(row, std::min(kBlock, count - offset)), at_row(dx, row, inputs));
    });
    if (of_weights) add_weight_gradients(call, stack, of_x, first, count);
  }
}

}  // namespace tolman
