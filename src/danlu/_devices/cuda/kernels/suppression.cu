// Non-maximum suppression of boxes that are sorted by falling score, in one block: its threads test the box that is
// kept against all later ones. `beaten` starts false, and `kept` as -1. Given: real, grouped.

extern "C" __global__ void suppression(const real* boxes, const long long* groups, const long long* order, bool* beaten,
                                       long long* kept, long long* total, long long count, double threshold) {
  long long found = 0;
  for (long long best = 0; best < count; ++best) {
    if (beaten[best]) continue;
    if (threadIdx.x == 0) kept[found] = order[best];
    ++found;
    const real* a = boxes + 4 * best;
    for (long long other = best + 1 + threadIdx.x; other < count; other += blockDim.x) {
      if (beaten[other] || (grouped && groups[other] != groups[best])) continue;
      const real* b = boxes + 4 * other;
      const real shared = larger<real>(smaller(a[2], b[2]) - larger(a[0], b[0]), 0) *
                          larger<real>(smaller(a[3], b[3]) - larger(a[1], b[1]), 0);
      const real both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared;
      beaten[other] = shared / both > threshold;
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) *total = found;
}
