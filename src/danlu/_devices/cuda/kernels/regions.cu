// RoIAlign, with a thread for each bin of (boxes, channels, rows, columns), as `_ops/regions.py` defines it. The adjoint
// adds to `maps`, which start as zeros. Given: real, adjoint, centred, sensitive.

// The samples of one bin along one axis. Those that lie far outside the map are skipped.
struct Samples {
  real start, step, count, first;
  long long size, most;

  __device__ Samples(real low, real high, real scale, long long bin, long long bins, long long size, long long fixed)
      : size(size) {
    const real far = 1 << 24, shift = centred ? 0.5 : 0;
    low = smaller(larger(low * scale, -far), far) - shift, high = smaller(larger(high * scale, -far), far) - shift;
    step = (centred ? high - low : larger<real>(high - low, 1)) / bins;
    start = low + bin * step, count = fixed ? real(fixed) : ceil(step);
    first = !fixed && count > 1 ? larger<real>(floor((-8 - start) * count / step), 0) : 0;
    most = fixed ? fixed : (long long)smaller<real>(count - first, 2 * size + 32);
  }

  // The two pixels round a sample, and their weights. False if it lies outside.
  __device__ bool taps(long long number, long long* pixels, real* weights) const {
    const real place = start + (first + number + real(0.5)) * step / count;
    if (!(place >= -1 && place <= size)) return false;
    const real inside = smaller<real>(larger<real>(place, 0), size - 1), before = floor(inside);
    pixels[0] = before, pixels[1] = smaller(pixels[0] + 1, size - 1);
    weights[0] = (1 - (inside - before)) / count, weights[1] = (inside - before) / count;
    return true;
  }
};

extern "C" __global__ void regions(real* maps, const real* boxes, real* bins, long long count, long long channels,
                                   long long height, long long width, long long rows, long long columns,
                                   long long fixed, double scale) {
  const long long per_box = sensitive ? channels : channels * rows * columns;
  FOR_EACH(i, count) {
    const real* box = boxes + i / per_box * 5;
    const long long channel = sensitive ? i % per_box : i % per_box / (rows * columns);
    real* plane = maps + ((long long)box[0] * channels + channel) * height * width;
    const Samples down(box[2], box[4], scale, i / columns % rows, rows, height, fixed);
    const Samples across(box[1], box[3], scale, i % columns, columns, width, fixed);
    real total = 0, vertical[2], horizontal[2];
    long long ys[2], xs[2];
    for (long long row = 0; row < down.most; ++row) {
      if (!down.taps(row, ys, vertical)) continue;
      for (long long column = 0; column < across.most; ++column) {
        if (!across.taps(column, xs, horizontal)) continue;
        for (int corner = 0; corner < 4; ++corner) {
          const real weight = vertical[corner / 2] * horizontal[corner % 2];
          real* pixel = plane + ys[corner / 2] * width + xs[corner % 2];
          if (weight == 0) continue;
          if (adjoint) atomicAdd(pixel, bins[i] * weight);
          else total += *pixel * weight;
        }
      }
    }
    if (!adjoint) bins[i] = total;
  }
}
