// The mask of `_ops/dropout.py`: a group of 64 elements takes word 0 of 16 Philox4x32-10 counters, then word 1, and so
// on. Given: element, real.

extern "C" __global__ void dropout(const element* x, element* y, long long count, const long long* table,
                                   long long key, long long first, long long threshold, double scale) {
  typedef unsigned long long wide;
  key = current(table, 0, key), first = current(table, 1, first);
  FOR_EACH(number, (count + 63) / 64 * 16) {
    const wide counter = wide(first) + number;
    unsigned a = counter, b = counter >> 32, c = 0, d = 0, low_key = key, high_key = wide(key) >> 32;
    for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9u, high_key += 0xBB67AE85u) {
      const wide p = wide(a) * 0xD2511F53u, q = wide(c) * 0xCD9E8D57u;
      a = unsigned(q >> 32) ^ b ^ low_key, b = q, c = unsigned(p >> 32) ^ d ^ high_key, d = p;
    }
    const unsigned words[] = {a, b, c, d};
    for (int word = 0; word < 4; ++word) {
      const long long i = number / 16 * 64 + word * 16 + number % 16;
      if (i < count) store(y + i, load(x + i) * (words[word] >= threshold ? real(scale) : 0));
    }
  }
}
