// Searches that compute one output each; rewrites.py builds sorting and scattering from them.

template <class T> INLINE bool sorts_before(T a, T b) { return a < b || (b != b && a == a); }

// `order` sorts each run of `run` keys. Gives its entry at `place` once pairs of runs are merged.
template <class T, class Index>
INLINE int merge_runs(const T* keys, const int* order, Index place, Index size, Index run) {
  const Index start = place - place % (2 * run), taken = place - start;
  const Index left_size = minimum(run, size - start);
  const Index right_size = minimum(run, size - start - left_size);
  const int *left = order + start, *right = left + left_size;
  // Find how many of the entries before `place` come from the left run, which wins ties.
  Index low = maximum(Index(0), taken - right_size), high = minimum(taken, left_size);
  while (low < high) {
    const Index middle = (low + high) / 2;
    if (sorts_before(keys[right[taken - middle - 1]], keys[left[middle]])) high = middle;
    else low = middle + 1;
  }
  if (low == left_size) return right[taken - low];
  if (taken - low == right_size) return left[low];
  const int from_left = left[low], from_right = right[taken - low];
  return sorts_before(keys[from_right], keys[from_left]) ? from_right : from_left;
}

// One element of `row` after all of its updates, in their order. `targets` are sorted, and `order`
// says which update each belongs to. Unlike atomics, this gives the same bits on every run.
template <class T, class Target, class Index, class Combine>
INLINE T apply_updates(const T* element, const Target* targets, const int* order, const T* updates,
                       Index row, Index count, Index width, Combine combine) {
  Index low = 0;
  for (Index high = count; low < high;) {
    const Index middle = (low + high) / 2;
    if (targets[middle] < row) low = middle + 1;
    else high = middle;
  }
  T result = *element;
  for (; low < count && targets[low] == row; ++low) {
    result = combine(result, updates[order[low] * width]);
  }
  return result;
}
