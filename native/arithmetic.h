// The vector arithmetic. vectors.inc holds its one source, which is compiled for each instruction set.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace tolman {

using Size = std::int64_t;

// No instruction set has wider vectors, so a buffer that is padded to this suits them all.
constexpr Size kMostLanes = 16;
// A tile of a product has this many rows, and its columns divide kWidestTile.
constexpr int kTileRows = 6;
constexpr Size kWidestTile = 64;

inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

inline Size round_up(Size size, Size step) { return (size + step - 1) / step * step; }

// Element (i, j) is at data[i * row_stride + j * column_stride].
struct Matrix {
  const float* data;
  Size rows, columns, row_stride, column_stride;

  static Matrix dense(const float* data, Size rows, Size columns) {
    return {data, rows, columns, columns, 1};
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix part(Size first, Size count) const {
    return {data + first * row_stride, count, columns, row_stride, column_stride};
  }
  Matrix strip(Size first, Size count) const { return transposed().part(first, count).transposed(); }
  Size packed_size() const { return rows * round_up(columns, kMostLanes); }
};

// The right-hand matrix of a product. If its rows are whole vectors it need not be packed, which is
// quicker for a few rows on the left.
struct Right {
  const float* data;
  Size columns;
  bool is_packed = true;
};

// What a product's sums start from: zeros, one row for all (a bias), or a whole matrix.
struct Start {
  const float* data = nullptr;
  Size row_stride = 0;
};

struct Activation {
  bool is_tanh, layer_norm;
};

struct AdamStep {
  float gradient_scale, rate, first_correction, second_correction, epsilon;
};

struct Arithmetic {
  const char* name;
  // Copies part of a right-hand matrix of `rows` rows, from row `first` on, into the order in which
  // `multiply` reads it.
  void (*pack)(Matrix part, Size first, Size rows, float* packed);
  // out = start + left × right. Each sum is taken in order, however the rows are shared out.
  void (*multiply)(Matrix left, Right right, Start start, float* out);
  // With layer norm, standardises `z` in place and keeps each row's 1/deviation. `h` may be `z`.
  void (*activate)(Activation, Size rows, Size columns, float* z, float* scales, float* h);
  // Turns the gradient of `h` into that of the layer's product. `dz` may be `dh`.
  void (*differentiate)(Activation, Size rows, Size columns, const float* z, const float* scales,
                        const float* h, const float* dh, float* dz);
  void (*add)(Size size, const float* source, float* target);
  float (*sum_of_squares)(const float* x, Size size);
  void (*adam)(AdamStep, Size size, const float* gradient, float* weights, float* mean, float* square);
  // target += share × (source − target)
  void (*polyak)(float share, Size size, const float* source, float* target);
};

// Those that this processor can run, with the fastest first.
const std::vector<const Arithmetic*>& supported_arithmetic();

// The one in use.
extern const Arithmetic* arithmetic;

// A buffer that only grows, and begins on a cache line.
class Scratch {
 public:
  float* reserve(Size size) {
    if (Size(floats_.size()) < size + kMostLanes) floats_ = std::vector<float>(size + kMostLanes);
    const Size address = reinterpret_cast<std::intptr_t>(floats_.data());
    return floats_.data() + (round_up(address, 64) - address) / Size(sizeof(float));
  }

 private:
  std::vector<float> floats_;
};

}  // namespace tolman
