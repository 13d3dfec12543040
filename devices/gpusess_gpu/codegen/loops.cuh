// How a block of threads walks a loop nest. Generated code supplies the bodies as lambdas.
// Every thread of the block must call these, since some of them synchronize.

#define LAMBDA __attribute__((always_inline))
#define EACH(j, count) _Pragma("unroll") for (int j = 0; j < (count); ++j)

// Neighbouring elements, which one instruction loads or stores. A body that works on packs is
// given the index of the first.
template <class T, int WIDTH>
struct alignas(sizeof(T) * WIDTH > 16 ? alignof(T) : alignof(T) * WIDTH) Pack {
  T at[WIDTH];
};

template <int WIDTH, class T> INLINE Pack<T, WIDTH> repeated(T x) {
  Pack<T, WIDTH> pack;
  EACH(j, WIDTH) pack.at[j] = x;
  return pack;
}

template <class T> INLINE Pack<T, PACK> load_pack(const T* first) {
  return *(const Pack<T, PACK>*)first;
}

// Of a pointer that was itself read from memory, the compiler cannot tell.
template <class T> INLINE T* in_global_memory(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// A kernel may be started before the one that it follows has ended, which hides the launch.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The outputs that fall to one block.
template <class Index> struct Span {
  Index begin, end;
  INLINE Span(Index block, Index share, Index total)
      : begin(block * share), end(minimum(begin + share, total)) {}
};

// Each thread computes BATCH packs before it stores any, which keeps their loads in flight.
// One that is past the end repeats the last pack, so that no branch comes between loads.
template <int WIDTH, int BATCH, class Index, class Compute, class Store>
INLINE void map(Span<Index> span, Compute compute, Store store) {
  constexpr int STEP = WIDTH * THREADS;
#pragma unroll 1
  for (Index first = span.begin + WIDTH * threadIdx.x; first < span.end; first += BATCH * STEP) {
    decltype(compute(first)) results[BATCH];
    EACH(j, BATCH) results[j] = compute(j ? minimum(first + j * STEP, span.end - WIDTH) : first);
    EACH(j, BATCH) if (first + j * STEP < span.end) store(first + j * STEP, results[j]);
  }
}

template <class T> INLINE T exchange(T x, int distance) {
  return T(__shfl_xor_sync(0xffffffffu, x, distance));
}
template <class T> INLINE complex<T> exchange(complex<T> z, int distance) {
  return complex<T>(exchange(z.re, distance), exchange(z.im, distance));
}

// Joins the values of LANES threads that lie STRIDE apart. The first of them gets the result.
template <int LANES, int STRIDE, class T, int WIDTH, class Combine>
INLINE void join_lanes(Pack<T, WIDTH>& value, bool is_first, Combine combine, void* memory) {
  constexpr int REACH = LANES * STRIDE, NEXT_WARP = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
  for (int distance = STRIDE; distance < 32 && distance < REACH; distance *= 2) {
    EACH(j, WIDTH) value.at[j] = combine(value.at[j], exchange(value.at[j], distance));
  }
  if constexpr (LANES > 1 && REACH > 32) {
    auto* const shared = (Pack<T, WIDTH>*)memory;
    __syncthreads();  // The previous results may still be being read.
    shared[threadIdx.x] = value;
    __syncthreads();
    if (is_first) {
      for (int distance = NEXT_WARP; distance < REACH; distance += NEXT_WARP) {
        const auto other = shared[threadIdx.x + distance];
        EACH(j, WIDTH) value.at[j] = combine(value.at[j], other.at[j]);
      }
    }
  }
}

// LANES threads share the `count` terms of each output. Neighbouring threads take neighbouring
// terms if ALONG_TERMS, and else neighbouring outputs: whichever are neighbours in memory. The
// packs lie the same way. BATCH of them follow each other with no branch between, which keeps
// their loads in flight.
template <int WIDTH, int BATCH, int LANES, bool ALONG_TERMS, class Index, class T, class Accumulate,
          class Combine, class Finish, class Store>
INLINE void fold(Span<Index> span, Index count, T identity, void* shared, Accumulate accumulate,
                 Combine combine, Finish finish, Store store) {
  constexpr int SLOTS = THREADS / LANES;
  constexpr int OUTPUTS = ALONG_TERMS ? 1 : WIDTH, TERMS = ALONG_TERMS ? WIDTH : 1;
  const int lane = LANES == 1 ? 0 : ALONG_TERMS ? threadIdx.x % LANES : threadIdx.x / SLOTS;
  const int slot = ALONG_TERMS ? threadIdx.x / LANES : threadIdx.x % SLOTS;
#pragma unroll 1
  for (Index first = span.begin; first < span.end; first += SLOTS * OUTPUTS) {
    const Index i = first + slot * OUTPUTS;
    auto total = repeated<OUTPUTS>(identity);
#pragma unroll 1
    for (Index first_k = lane * TERMS; first_k < count && i < span.end;
         first_k += BATCH * LANES * TERMS) {
      EACH(j, BATCH) {
        const Index k = first_k + j * LANES * TERMS;
        const auto next = accumulate(total, i, minimum(k, count - TERMS));
        EACH(n, OUTPUTS) total.at[n] = k < count ? next.at[n] : total.at[n];
      }
    }
    join_lanes<LANES, ALONG_TERMS ? 1 : SLOTS>(total, lane == 0, combine, shared);
    if (lane == 0 && i < span.end) store(i, finish(i, total));
  }
}
