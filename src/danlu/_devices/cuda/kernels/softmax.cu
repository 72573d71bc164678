// Softmax along the middle dimension of (outer, length, inner), or its gradient. With `by_block`, a block shares a line
// whose elements are neighbours; otherwise each thread has a line, and neighbouring threads read neighbours.
// Given: element, real, logarithmic, backward, by_block. Forward reads x; backward takes x as the gradient, and `result`.

extern "C" __global__ void softmax(const element* x, const element* result, element* y, long long lines,
                                   long long length, long long inner) {
  const long long team = by_block ? blockDim.x : 1, member = by_block ? threadIdx.x : 0;
  const long long teams = blockDim.x / team, own = blockIdx.x * teams + threadIdx.x / team;
  const auto summed = [](real v) { return by_block ? over_block(v, [](real a, real b) { return a + b; }) : v; };
  for (long long line = own; line < lines; line += gridDim.x * teams) {
    const long long start = line / inner * length * inner + line % inner;
    const long long first = start + member * inner, end = start + length * inner, step = team * inner;
    real total = 0;
    if (backward) {
      for (long long i = first; i < end; i += step) total += load(x + i) * (logarithmic ? 1 : load(result + i));
      total = summed(total);
      for (long long i = first; i < end; i += step) {
        const real g = load(x + i), p = load(result + i);
        store(y + i, logarithmic ? g - exp(p) * total : p * (g - total));
      }
    } else {
      real top = -infinity();
      for (long long i = first; i < end; i += step) top = larger<real>(top, load(x + i));
      if (by_block) top = over_block(top, [](real a, real b) { return larger(a, b); });
      for (long long i = first; i < end; i += step) total += exp(load(x + i) - top);
      total = summed(total);
      const real logarithm = log(total);
      for (long long i = first; i < end; i += step) {
        const real shifted = load(x + i) - top;
        store(y + i, logarithmic ? shifted - logarithm : exp(shifted) / total);
      }
    }
  }
}
