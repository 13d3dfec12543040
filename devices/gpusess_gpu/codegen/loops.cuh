// How a block of threads walks a loop nest. Generated code supplies the bodies as lambdas.
// Every thread of the block must call these, since some of them synchronize.

#define LAMBDA __attribute__((always_inline))

// The outputs that fall to one block.
template <class Index> struct Span {
  Index begin, end;
  INLINE Span(Index block, Index share, Index total)
      : begin(block * share), end(minimum(begin + share, total)) {}
  // A thread past the end repeats the last output, so that no branch comes between loads.
  INLINE Index clamp(Index i) const { return minimum(i, end - 1); }
};

// Each thread computes BATCH outputs before it stores any, which keeps their loads in flight.
template <int BATCH, class Index, class Compute, class Store>
INLINE void map(Span<Index> span, Compute compute, Store store) {
#pragma unroll 1
  for (Index first = span.begin + threadIdx.x; first < span.end; first += BATCH * THREADS) {
    decltype(compute(first)) results[BATCH];
#pragma unroll
    for (int j = 0; j < BATCH; ++j) results[j] = compute(span.clamp(first + j * THREADS));
#pragma unroll
    for (int j = 0; j < BATCH; ++j) {
      if (first + j * THREADS < span.end) store(first + j * THREADS, results[j]);
    }
  }
}

template <class T> INLINE T exchange(T x, int distance) {
  return T(__shfl_xor_sync(0xffffffffu, x, distance));
}
template <class T> INLINE complex<T> exchange(complex<T> z, int distance) {
  return complex<T>(exchange(z.re, distance), exchange(z.im, distance));
}

// Joins the values of LANES threads that lie STRIDE apart. The first of them gets the result.
template <int LANES, int STRIDE, class T, class Combine>
INLINE T join_lanes(T value, bool is_first, Combine combine, T* shared) {
  constexpr int REACH = LANES * STRIDE, NEXT_WARP = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
  for (int distance = STRIDE; distance < 32 && distance < REACH; distance *= 2) {
    value = combine(value, exchange(value, distance));
  }
  if constexpr (LANES > 1 && REACH > 32) {
    __syncthreads();  // The previous results may still be being read.
    shared[threadIdx.x] = value;
    __syncthreads();
    if (is_first) {
      for (int distance = NEXT_WARP; distance < REACH; distance += NEXT_WARP) {
        value = combine(value, shared[threadIdx.x + distance]);
      }
    }
  }
  return value;
}

// LANES threads share the `count` terms of each output. Neighbouring threads take neighbouring
// terms if ALONG_TERMS, and else neighbouring outputs: whichever are neighbours in memory.
// BATCH terms follow each other with no branch between, which keeps their loads in flight.
template <int LANES, bool ALONG_TERMS, int BATCH, class Index, class T, class Accumulate,
          class Combine, class Finish, class Store>
INLINE void fold(Span<Index> span, Index count, T identity, void* shared, Accumulate accumulate,
                 Combine combine, Finish finish, Store store) {
  constexpr int WIDTH = THREADS / LANES;
  const int lane = LANES == 1 ? 0 : ALONG_TERMS ? threadIdx.x % LANES : threadIdx.x / WIDTH;
  const int slot = ALONG_TERMS ? threadIdx.x / LANES : threadIdx.x % WIDTH;
#pragma unroll 1
  for (Index first = span.begin; first < span.end; first += WIDTH) {
    const Index i = first + slot;
    T total = identity;
#pragma unroll 1
    for (Index first_k = lane; first_k < count && i < span.end; first_k += BATCH * LANES) {
#pragma unroll
      for (int j = 0; j < BATCH; ++j) {
        const Index k = first_k + j * LANES;
        const T next = accumulate(total, i, minimum(k, count - 1));
        total = k < count ? next : total;
      }
    }
    total = join_lanes<LANES, ALONG_TERMS ? 1 : WIDTH>(total, lane == 0, combine, (T*)shared);
    if (lane == 0 && i < span.end) store(i, finish(i, total));
  }
}

// A TILE by DEPTH piece of a factor, on its way through registers to shared memory.
template <int TILE, bool ALONG_TERMS> struct Panel {
  static constexpr int HELD = 4, DEPTH = HELD * THREADS / TILE, PITCH = TILE + 4;
  float held[HELD];

  INLINE static int line(int j) {
    const unsigned cell = threadIdx.x + j * THREADS;
    return ALONG_TERMS ? cell / DEPTH : cell % TILE;
  }
  INLINE static int term(int j) {
    const unsigned cell = threadIdx.x + j * THREADS;
    return ALONG_TERMS ? cell % DEPTH : cell / TILE;
  }
  template <class Index, class Load>
  INLINE void fetch(Load load, Index b, Index first_line, Index lines, Index first_k, Index count) {
#pragma unroll
    for (int j = 0; j < HELD; ++j) {
      const Index at = first_line + line(j), k = first_k + term(j);
      held[j] = at < lines && k < count ? load(b, at, k) : 0.0f;
    }
  }
  INLINE void publish(float* shared) const {
#pragma unroll
    for (int j = 0; j < HELD; ++j) shared[term(j) * PITCH + line(j)] = held[j];
  }
};

// One TILE by TILE piece of a matrix product. Each thread sums 4 by 4 outputs; in a small tile,
// several teams of threads split the terms, so that a small product still fills the device.
template <int TILE, bool LEFT_ALONG_TERMS, bool RIGHT_ALONG_TERMS, int BATCH, class Index,
          class Left, class Right, class Finish, class Store>
INLINE void tile(Index block, Index rows, Index columns, Index count, void* shared, Left load_left,
                 Right load_right, Finish finish, Store store) {
  Panel<TILE, LEFT_ALONG_TERMS> left;
  Panel<TILE, RIGHT_ALONG_TERMS> right;
  constexpr int DEPTH = decltype(left)::DEPTH, PITCH = decltype(left)::PITCH;
  constexpr int SIDE = TILE / 4, TEAMS = THREADS / (SIDE * SIDE);
  float* const lefts = (float*)shared;
  float* const rights = lefts + DEPTH * PITCH;
  const Index across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
  const Index b = block / across / down;
  const Index top = block / across % down * TILE, start = block % across * TILE;
  const int x = threadIdx.x % SIDE * 4, y = threadIdx.x / SIDE % SIDE * 4;
  const int team = threadIdx.x / (SIDE * SIDE);

  float sums[4][4] = {};
  // Each turn fetches one pair of panels while it multiplies the pair before.
#pragma unroll 1
  for (Index first_k = 0; first_k < count + DEPTH; first_k += DEPTH) {
    left.fetch(load_left, b, top, rows, first_k, count);
    right.fetch(load_right, b, start, columns, first_k, count);
    if (first_k > 0) {
#pragma unroll 4
      for (int turn = 0; turn < DEPTH / TEAMS; ++turn) {
        const int k = turn * TEAMS + team;
        const float4 u = *(const float4*)(lefts + k * PITCH + y);
        const float4 v = *(const float4*)(rights + k * PITCH + x);
        const float us[] = {u.x, u.y, u.z, u.w}, vs[] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (int j = 0; j < 16; ++j) {
          sums[j / 4][j % 4] = fmaf(us[j / 4], vs[j % 4], sums[j / 4][j % 4]);
        }
      }
    }
    __syncthreads();
    if (first_k < count) {
      left.publish(lefts);
      right.publish(rights);
      __syncthreads();
    }
  }

  float* const partial = (float*)shared;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    *(float4*)(partial + (team * TILE + y + j) * TILE + x) =
        make_float4(sums[j][0], sums[j][1], sums[j][2], sums[j][3]);
  }
  __syncthreads();
  auto row = [&](int cell) LAMBDA { return top + cell / TILE; };
  auto column = [&](int cell) LAMBDA { return start + cell % TILE; };
  map<BATCH>(
      Span<int>(0, TILE * TILE, TILE * TILE),
      [&](int cell) LAMBDA {
        float total = partial[cell];
        for (int other = 1; other < TEAMS; ++other) total += partial[other * TILE * TILE + cell];
        return finish(b, minimum(row(cell), rows - 1), minimum(column(cell), columns - 1), total);
      },
      [&](int cell, auto result) LAMBDA {
        if (row(cell) < rows && column(cell) < columns) store(b, row(cell), column(cell), result);
      });
}
