// The kernels that read a state; `Backend` says what each computes. They follow a prelude that defines
// `real`, `amplitude` and `word`. Sums are in double and in a fixed order: no atomics, no assumed warp width.

#define THREADS 256
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define FOR_EACH_THREAD(i, count) \
  for (word i = (word)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (word)gridDim.x * THREADS)

__device__ __forceinline__ double weight_of(amplitude a) {
  return fma((double)a.x, (double)a.x, (double)a.y * a.y);
}

// The sum of every thread's value. `shared` is free again on return.
__device__ __forceinline__ double block_sum(double value, double* shared) {
  shared[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < half) shared[threadIdx.x] += shared[threadIdx.x + half];
    __syncthreads();
  }
  const double sum = shared[0];
  __syncthreads();
  return sum;
}

// A thread's strand of a leaf is every THREADS-th amplitude, so that a block reads consecutive ones.
__device__ __forceinline__ double strand_weight(const amplitude* leaf, word size) {
  double sum = 0;
#pragma unroll 8
  for (word i = threadIdx.x; i < size; i += THREADS) sum += weight_of(leaf[i]);
  return sum;
}

KERNEL read_window(const amplitude* state, double2* window, const word* rows, const word* columns,
                   word width, word count) {
  FOR_EACH_THREAD(i, count) {
    const amplitude a = state[rows[i / width] ^ columns[i % width]];
    window[i] = make_double2(a.x, a.y);
  }
}

KERNEL write_window(amplitude* state, const double2* window, const word* rows, const word* columns,
                    word width, word count) {
  FOR_EACH_THREAD(i, count) {
    const double2 a = window[i];
    state[rows[i / width] ^ columns[i % width]] = make_amplitude(a.x, a.y);
  }
}

KERNEL leaf_weights(const amplitude* __restrict__ state, double* weights, word leaves, word size) {
  __shared__ double shared[THREADS];
  for (word leaf = blockIdx.x; leaf < leaves; leaf += gridDim.x) {
    const double sum = block_sum(strand_weight(state + leaf * size, size), shared);
    if (threadIdx.x == 0) weights[leaf] = sum;
  }
}

// SplitMix64's output at this step of its counter, as an exponential variate.
__device__ __forceinline__ double exponential(word seed, word step) {
  word z = seed + step * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return -log(((double)((z ^ z >> 31) >> 12) + 0.5) * 0x1p-52);
}

// Run k of THREADS rising draws ends at bounds[k + 1]. Exponential gaps spread it from bounds[k] to there.
KERNEL sorted_draws(const double* bounds, double* depths, word shots, word seed) {
  __shared__ double gaps[THREADS];
  for (word k = blockIdx.x; k * THREADS < shots; k += gridDim.x) {
    const word shot = k * THREADS + threadIdx.x;
    gaps[threadIdx.x] = shot < shots ? exponential(seed, shot) : 0;
    __syncthreads();
    double own = 0, total = 0;
    for (unsigned other = 0; other < THREADS; other++) {
      total += gaps[other];
      if (other == threadIdx.x) own = total;
    }
    const double from = bounds[k], to = bounds[k + 1];
    if (shot < shots) depths[shot] = fmin(from + (to - from) * (own / total), to);
    __syncthreads();
  }
}

__device__ __forceinline__ word count_below(const double* rising, word count, double bound) {
  word low = 0;
  while (low < count) {
    const word middle = (low + count) / 2;
    if (rising[middle] < bound) low = middle + 1; else count = middle;
  }
  return low;
}

__constant__ word slot_keys[64];

// A block weighs its leaf's strands. Each thread then takes shots: it picks a strand, and walks along it.
// Rounding can never pick a strand or an amplitude of weight 0.
KERNEL locate(const amplitude* __restrict__ state, const word* leaves, const double* bounds,
              const double* depths, word* found, word count, word size, word shots) {
  __shared__ double strands[THREADS];
  for (word k = blockIdx.x; k < count; k += gridDim.x) {
    const word start = count_below(depths, shots, bounds[k]);
    const word stop = k + 1 < count ? count_below(depths, shots, bounds[k + 1]) : shots;
    if (start == stop) continue;
    const word first = leaves[k] * size;
    strands[threadIdx.x] = strand_weight(state + first, size);
    __syncthreads();
    for (word shot = start + threadIdx.x; shot < stop; shot += THREADS) {
      const double depth = depths[shot] - bounds[k];
      double passed = 0, before = 0;
      unsigned strand = 0;
      for (unsigned s = 0; s < THREADS && passed <= depth; s++) {
        if (strands[s] > 0) strand = s, before = passed;
        passed += strands[s];
      }
      word chosen = strand;
      for (word i = strand; i < size && before <= depth; i += THREADS) {
        const double weight = weight_of(state[first + i]);
        if (weight > 0) chosen = i;
        before += weight;
      }
      word key = 0, index = first + chosen;
      for (unsigned slot = 0; index; slot++, index >>= 1) key |= index & 1 ? slot_keys[slot] : 0;
      found[shot] = key;
    }
    __syncthreads();
  }
}
