// Matrix products and convolutions, in tiles that pass through shared memory. See tiles.py.

// LINES rows or columns of a factor by DEPTH terms, on their way through registers to shared
// memory. The packs lie along the terms or along the lines, as the factor's elements do.
template <int LINES, int DEPTH, int WIDTH, bool ALONG_TERMS> struct Panel {
  static constexpr int PITCH = LINES + 4, SIZE = DEPTH * PITCH, PACKS = LINES * DEPTH / WIDTH;
  static constexpr int HELD = (PACKS + THREADS - 1) / THREADS;
  // The packs that neighbouring threads take from one line. With more, their stores would meet in
  // the banks of shared memory; with fewer, their loads would waste transactions.
  static constexpr int RUN = WIDTH == 1 ? 8 : DEPTH < 16 ? DEPTH / WIDTH : 4;
  Pack<float, WIDTH> held[HELD];

  INLINE static unsigned cell(int j) { return (threadIdx.x + j * THREADS) % PACKS; }
  INLINE static int line(int j) {
    return ALONG_TERMS ? cell(j) / RUN % LINES : cell(j) * WIDTH % LINES;
  }
  INLINE static int term(int j) {
    return ALONG_TERMS ? (cell(j) / (RUN * LINES) * RUN + cell(j) % RUN) * WIDTH
                       : cell(j) * WIDTH / LINES;
  }
  // Lines past the end repeat the last, and are never stored. Terms past the end are zeros.
  template <class Index, class Load>
  INLINE void fetch(Load load, Index b, Index first_line, Index lines, Index first_k, Index count) {
    EACH(j, HELD) {
      const Index at = minimum(first_line + line(j), lines - (ALONG_TERMS ? 1 : WIDTH));
      held[j] = load(b, at, first_k + term(j), first_k + term(j) < count);
    }
  }
  INLINE void publish(float* shared) const {
    EACH(j, HELD) {
      float* const place = shared + term(j) * PITCH + line(j);
      if (PACKS < THREADS && threadIdx.x >= PACKS) break;
      if constexpr (ALONG_TERMS) {
        EACH(n, WIDTH) place[n * PITCH] = held[j].at[n];
      } else {
        *(Pack<float, WIDTH>*)place = held[j];
      }
    }
  }
};

// One tile of a matrix product. A thread sums DOWN by ACROSS squares of 4 by 4 outputs. Where
// that leaves threads over, they form teams that split the terms.
template <int ROWS, int COLUMNS, int DEPTH, int DOWN, int ACROSS, int LEFT_WIDTH,
          bool LEFT_ALONG_TERMS, int RIGHT_WIDTH, bool RIGHT_ALONG_TERMS, int WIDTH, int BATCH,
          class Index, class Left, class Right, class Finish, class Store>
INLINE void tile(unsigned block, Index rows, Index columns, Index count, void* shared,
                 Left load_left, Right load_right, Finish finish, Store store) {
  using Four = Pack<float, 4>;
  Panel<ROWS, DEPTH, LEFT_WIDTH, LEFT_ALONG_TERMS> left;
  Panel<COLUMNS, DEPTH, RIGHT_WIDTH, RIGHT_ALONG_TERMS> right;
  constexpr int BAND = ROWS / DOWN, STRIP = COLUMNS / ACROSS;  // From one square to the next.
  constexpr int TEAM = BAND * STRIP / 16, TEAMS = THREADS / TEAM, STAGE = left.SIZE + right.SIZE;
  const unsigned across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
  const Index b = block / across / down;
  const Index top = Index(block / across % down) * ROWS, start = Index(block % across) * COLUMNS;
  // Shared memory serves a warp's packs twice as fast if pairs of threads ask for the same one.
  const int team = threadIdx.x / TEAM, pair = threadIdx.x % TEAM / 2;
  const int x = pair % (STRIP / 4) * 4, y = (pair / (STRIP / 4) * 2 + threadIdx.x % 2) * 4;

  auto fetch = [&](Index first_k) LAMBDA {
    left.fetch(load_left, b, top, rows, first_k, count);
    right.fetch(load_right, b, start, columns, first_k, count);
  };
  Four sums[DOWN][4][ACROSS] = {};
  int stage = 0;
  await_earlier_kernels();
  fetch(0);
  // Each turn multiplies one pair of panels while the next is being fetched.
#pragma unroll 1
  for (Index first_k = 0; first_k < count; first_k += DEPTH, stage = STAGE - stage) {
    float* const lefts = (float*)shared + stage;
    float* const rights = lefts + left.SIZE;
    left.publish(lefts);
    right.publish(rights);
    fetch(first_k + DEPTH);  // After the barrier, the assembler would put the loads off.
    __syncthreads();
    EACH(turn, DEPTH / TEAMS) {
      const int k = turn * TEAMS + team;
      Four u[DOWN], v[ACROSS];
      EACH(i, DOWN) u[i] = *(const Four*)(lefts + k * left.PITCH + i * BAND + y);
      EACH(j, ACROSS) v[j] = *(const Four*)(rights + k * right.PITCH + j * STRIP + x);
      EACH(i, DOWN) EACH(m, 4) EACH(j, ACROSS) EACH(n, 4) {
        sums[i][m][j].at[n] = fmaf(u[i].at[m], v[j].at[n], sums[i][m][j].at[n]);
      }
    }
  }

  // The sums go through shared memory a band at a time, to be dealt out again in memory's order.
  constexpr int PITCH = COLUMNS + 4;
  float* const partial = (float*)shared;
  EACH(i, DOWN) {
    __syncthreads();
    EACH(m, 4) EACH(j, ACROSS) {
      *(Four*)(partial + (team * BAND + y + m) * PITCH + j * STRIP + x) = sums[i][m][j];
    }
    __syncthreads();
    auto row = [&](unsigned cell) LAMBDA { return top + i * BAND + Index(cell / COLUMNS); };
    auto column = [&](unsigned cell) LAMBDA { return start + Index(cell % COLUMNS); };
    map<WIDTH, BATCH>(
        Span<int>(0, BAND * COLUMNS, BAND * COLUMNS),
        [&](unsigned cell) LAMBDA {
          const float* const parts = partial + cell / COLUMNS * PITCH + cell % COLUMNS;
          auto total = *(const Pack<float, WIDTH>*)parts;
          EACH(other, TEAMS - 1) {
            const auto part = *(const Pack<float, WIDTH>*)(parts + (other + 1) * BAND * PITCH);
            EACH(n, WIDTH) total.at[n] += part.at[n];
          }
          return finish(b, minimum(row(cell), rows - 1), minimum(column(cell), columns - WIDTH),
                        total);
        },
        [&](unsigned cell, auto result) LAMBDA {
          if (row(cell) < rows && column(cell) < columns) store(b, row(cell), column(cell), result);
        });
  }
}

// Winograd's transform of one channel of one tile, along both axes. `apply` multiplies a line by
// one row of the matrix. The results are cut off at HEIGHT and WIDTH.
template <int SPAN, int SIDE, int HEIGHT, int WIDTH, int CHANNELS, class Index, class Load,
          class Apply, class Finish, class Store>
INLINE void transform(Index block, Index count, Load load, Apply apply, Finish finish, Store store) {
  constexpr int DOWN = (HEIGHT + SIDE - 1) / SIDE, ACROSS = (WIDTH + SIDE - 1) / SIDE;
  const Index i = block * THREADS + threadIdx.x, tile = i / CHANNELS, channel = i % CHANNELS;
  const Index image = tile / ACROSS / DOWN;
  const int top = tile / ACROSS % DOWN * SIDE, start = tile % ACROSS * SIDE;
  if (i >= count) return;
  float halfway[SIDE][SPAN];
  EACH(x, SPAN) {
    float column[SPAN];
    EACH(y, SPAN) column[y] = load(tile, y, x, channel);
    EACH(y, SIDE) halfway[y][x] = apply(column, y);
  }
  EACH(y, SIDE) {
    if (HEIGHT % SIDE && top + y >= HEIGHT) break;
    decltype(finish(0, 0, 0, 0, {})) results[SIDE];
    EACH(x, SIDE) {
      const int inside = WIDTH % SIDE ? minimum(start + x, WIDTH - 1) : start + x;
      results[x] = finish(image, top + y, inside, channel, {apply(halfway[y], x)});
    }
    EACH(x, SIDE) {
      if (WIDTH % SIDE == 0 || start + x < WIDTH) store(image, top + y, start + x, channel, results[x]);
    }
  }
}
