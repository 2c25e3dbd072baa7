// The functions of arithmetic.h, for vectors of kLanes floats. Arrays are dense and have no padding,
// so the last vector of a row may be partial.

typedef float Vector __attribute__((vector_size(4 * kLanes)));
typedef std::int32_t Integers __attribute__((vector_size(4 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));

constexpr Size kPanel = kTileVectors * kLanes;
static_assert(kWidestTile % kPanel == 0);

INLINE Vector splat(float x) { return x - Vector{}; }

INLINE Vector load(const float* from) {
  Vector v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// The first `count` floats, or a whole vector if there are more. The other lanes are 0.
INLINE Vector load(const float* from, Size count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0.f;
  return load(lanes);
}

INLINE void store(float* to, Vector v, Size count) {
  if (__builtin_expect(count >= kLanes, 1)) return void(std::memcpy(to, &v, sizeof v));
  float lanes[kLanes];
  std::memcpy(lanes, &v, sizeof v);
  for (int i = 0; i < kLanes; ++i)
    if (i < count) to[i] = lanes[i];
}

INLINE Vector first_lanes(Vector v, Size count) {
  static constexpr float kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices) < splat(float(count)) ? v : Vector{};
}

INLINE float total(Vector v) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &v, sizeof v);
  UNROLLED for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// (e²ˣ − 1) / (e²ˣ + 1), with e²ˣ as 2ⁿ eʳ. A series for eʳ − 1 keeps small values accurate.
INLINE Vector tanh(Vector x) {
  x = x > 10.f ? splat(10.f) : x;
  x = x < -10.f ? splat(-10.f) : x;
  const Vector rounder = splat(0x1.8p23f), shifted = x * 2.88539008f + rounder, n = shifted - rounder;
  const Vector r = (2.f * x - n * 0.693359375f) + n * 2.12194440e-4f;
  const Vector tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  const Vector series = r + r * r * (0.5f + r * (1.f / 6 + r * tail));
  const Vector power = Vector(((Integers(shifted) + 127) & 255) << 23);
  const Vector rise = power * series + (power - 1.f);
  return rise / (rise + 2.f);
}

// Packing -------------------------------------------------------------------------------------------

// The source's columns are dense, so 4 × 4 squares are read along them and turned in registers.
INLINE void turn_square(const float* from, Size stride, float* to, Size width) {
  Quad q[4];
  UNROLLED for (int j = 0; j < 4; ++j) std::memcpy(&q[j], from + j * stride, sizeof(Quad));
  const Quad a = {q[0][0], q[1][0], q[0][1], q[1][1]}, b = {q[2][0], q[3][0], q[2][1], q[3][1]};
  const Quad c = {q[0][2], q[1][2], q[0][3], q[1][3]}, d = {q[2][2], q[3][2], q[2][3], q[3][3]};
  const Quad turned[] = {{a[0], a[1], b[0], b[1]}, {a[2], a[3], b[2], b[3]},
                         {c[0], c[1], d[0], d[1]}, {c[2], c[3], d[2], d[3]}};
  UNROLLED for (int i = 0; i < 4; ++i) std::memcpy(to + i * width, &turned[i], sizeof(Quad));
}

void pack_panel(const float* from, const Matrix& m, Size columns, Size width, float* to) {
  if (m.column_stride == 1) {
    for (Size i = 0; i < m.rows; ++i)
      for (Size j = 0; j < width; j += kLanes)
        store(to + i * width + j, load(from + i * m.row_stride + j, columns - j), kLanes);
    return;
  }
  if (width > columns) std::fill_n(to, m.rows * width, 0.f);
  const Size rows4 = m.row_stride == 1 ? m.rows / 4 * 4 : 0, columns4 = columns / 4 * 4;
  for (Size j = 0; j < columns4; j += 4)
    for (Size i = 0; i < rows4; i += 4)
      turn_square(from + i + j * m.column_stride, m.column_stride, to + i * width + j, width);
  for (Size j = 0; j < columns; ++j)
    for (Size i = j < columns4 ? rows4 : 0; i < m.rows; ++i)
      to[i * width + j] = from[i * m.row_stride + j * m.column_stride];
}

// Panels of kPanel columns, one after another. The last is only as many vectors wide as it needs.
void pack(Matrix m, Size first, Size rows, float* packed) {
  for (Size j = 0; j < m.columns; j += kPanel) {
    const Size columns = std::min(kPanel, m.columns - j), width = round_up(columns, kLanes);
    pack_panel(m.data + j * m.column_stride, m, columns, width, packed + j * rows + first * width);
  }
}

// Products ------------------------------------------------------------------------------------------

struct Tile {
  Matrix left;
  const float* panel;
  Size panel_stride;
  Start start;
  float* out;
  Size out_stride, columns;
};

template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tile(const Tile& t) {
  Vector sums[kRows][kVectors];
  const auto count = [&](int v) { return v + 1 < kVectors ? kLanes : t.columns - v * kLanes; };
  UNROLLED for (int i = 0; i < kRows; ++i) UNROLLED for (int v = 0; v < kVectors; ++v)
    sums[i][v] = t.start.data ? load(t.start.data + i * t.start.row_stride + v * kLanes, count(v)) : Vector{};
  const float *left = t.left.data, *panel = t.panel;
  const Size row_stride = t.left.row_stride, column_stride = t.left.column_stride;
  for (Size k = t.left.columns; k > 0; --k, left += column_stride, panel += t.panel_stride) {
    Vector right[kVectors];
    UNROLLED for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes);
    UNROLLED for (int i = 0; i < kRows; ++i) {
      const Vector factor = splat(left[i * row_stride]);
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[i][v] += factor * right[v];
    }
  }
  UNROLLED for (int i = 0; i < kRows; ++i) UNROLLED for (int v = 0; v < kVectors; ++v)
    store(t.out + i * t.out_stride + v * kLanes, sums[i][v], count(v));
}

// The largest tile that fits in what is left of the rows and the columns.
template <int kRows = kTileRows, int kVectors = kTileVectors>
void multiply_ragged(const Tile& t) {
  if constexpr (kRows > 1)
    if (t.left.rows < kRows) return multiply_ragged<kRows - 1, kVectors>(t);
  if constexpr (kVectors > 1)
    if (t.columns <= (kVectors - 1) * kLanes) return multiply_ragged<kRows, kVectors - 1>(t);
  multiply_tile<kRows, kVectors>(t);
}

void multiply(Matrix left, Right right, Start start, float* out) {
  const Size columns = right.columns;
  for (Size j = 0; j < columns; j += kPanel) {
    const float* panel = right.data + (right.is_packed ? j * left.columns : j);
    const Size stride = right.is_packed ? std::min(kPanel, round_up(columns - j, kLanes)) : columns;
    for (Size i = 0; i < left.rows; i += kTileRows) {
      const Start from = {start.data ? start.data + i * start.row_stride + j : nullptr, start.row_stride};
      multiply_ragged({left.part(i, left.rows - i), panel, stride, from, out + i * columns + j, columns, columns - j});
    }
  }
}

// Norms and activations -----------------------------------------------------------------------------

// Subtracts the row's mean, and gives its variance.
INLINE float centre(float* z, Size columns) {
  Vector sum = {}, squares = {};
  for (Size j = 0; j < columns; j += kLanes) sum += load(z + j, columns - j);
  const float mean = total(sum) * (1.f / columns);
  for (Size j = 0; j < columns; j += kLanes) {
    const Vector centred = first_lanes(load(z + j, columns - j) - mean, columns - j);
    squares += centred * centred;
    store(z + j, centred, columns - j);
  }
  return total(squares) * (1.f / columns);
}

// Each pass runs over all the rows, so that one row's sums overlap with the next one's.
void activate(Activation kind, Size rows, Size columns, float* z, float* scales, float* h) {
  if (kind.layer_norm) {
    for (Size i = 0; i < rows; ++i) scales[i] = centre(z + i * columns, columns);
    for (Size i = 0; i < rows; ++i) scales[i] = 1 / std::sqrt(scales[i] + 1e-5f);
  }
  for (Size i = 0; i < rows; ++i, z += columns, h += columns)
    for (Size j = 0; j < columns; j += kLanes) {
      Vector x = load(z + j, columns - j);
      if (kind.layer_norm) store(z + j, x *= scales[i], columns - j);
      store(h + j, kind.is_tanh ? tanh(x) : x > 0.f ? x : Vector{}, columns - j);
    }
}

void differentiate(Activation kind, Size rows, Size columns, const float* z, const float* scales,
                   const float* h, const float* dh, float* dz) {
  for (Size i = 0, at = 0; i < rows; ++i, at += columns) {
    Vector sum = {}, overlap = {};
    for (Size j = at, left = columns; left > 0; j += kLanes, left -= kLanes) {
      const Vector y = load(h + j, left), dy = load(dh + j, left);
      const Vector dx = kind.is_tanh ? dy * (1.f - y * y) : y > 0.f ? dy : Vector{};
      store(dz + j, dx, left);
      if (kind.layer_norm) sum += dx, overlap += dx * load(z + j, left);
    }
    if (!kind.layer_norm) continue;
    const float mean = total(sum) * (1.f / columns), along = total(overlap) * (1.f / columns);
    for (Size j = at, left = columns; left > 0; j += kLanes, left -= kLanes)
      store(dz + j, (load(dz + j, left) - mean - load(z + j, left) * along) * scales[i], left);
  }
}

void add(Size size, const float* __restrict source, float* __restrict target) {
  for (Size j = 0; j < size; ++j) target[j] += source[j];
}

// The optimiser -------------------------------------------------------------------------------------

float sum_of_squares(const float* x, Size size) {
  Vector sum = {};
  for (Size j = 0; j < size; j += kLanes) sum += load(x + j, size - j) * load(x + j, size - j);
  return total(sum);
}

void adam(AdamStep step, Size size, const float* __restrict gradient, float* __restrict weights,
          float* __restrict mean, float* __restrict square) {
  const float rate = step.rate / step.first_correction, unbias = 1 / step.second_correction;
  for (Size j = 0; j < size; ++j) {
    const float g = gradient[j] * step.gradient_scale;
    mean[j] = 0.9f * mean[j] + 0.1f * g;
    square[j] = 0.999f * square[j] + 0.001f * (g * g);
    weights[j] -= rate * mean[j] / (std::sqrt(square[j] * unbias) + step.epsilon);
  }
}

void polyak(float share, Size size, const float* __restrict source, float* __restrict target) {
  for (Size j = 0; j < size; ++j) target[j] = share * source[j] + (1 - share) * target[j];
}

constexpr Arithmetic kArithmetic = {kName, pack, multiply, activate, differentiate, add, sum_of_squares, adam, polyak};
