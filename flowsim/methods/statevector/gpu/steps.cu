// A script's steps but for its passes; `batch/script.py` says what each computes. They follow a prelude that
// defines `real`, `amplitude` and `word`. Sums are in double and in a fixed order: no atomics, no assumed
// warp width. `jobs`, if given, has three words for each member that takes the step, its number first.

#define THREADS 128
#define RUN 16
#define RING 8
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define FOR_EACH_THREAD(i, count) \
  for (word i = (word)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (word)gridDim.x * THREADS)
#define MEMBER(job) (jobs ? jobs[3 * (job)] : (job))

__device__ __forceinline__ double sign_of(word bits) {
  return __popc((unsigned)bits ^ (unsigned)(bits >> 32)) & 1 ? -1.0 : 1.0;
}

__device__ __forceinline__ double2 times(double2 a, double2 b) {
  return make_double2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

__device__ __forceinline__ double2 conjugate(double2 a) { return make_double2(a.x, -a.y); }

__device__ __forceinline__ double2 direction(double2 a, double* size) {
  *size = sqrt(a.x * a.x + a.y * a.y);
  return *size > 1e-150 ? make_double2(a.x / *size, a.y / *size) : make_double2(1, 0);
}

// As `tape.split_rotations`.
__device__ __forceinline__ void split(const double2* matrix, double2* parts) {
  double c, s, unused;
  const double2 overall = direction(matrix[0], &c);
  double2 after = times(direction(matrix[2], &s), conjugate(overall));
  if (after.x < 0 || (after.x == 0 && after.y > 0)) after = make_double2(-after.x, -after.y), s = -s;
  const double2 ad = times(matrix[0], matrix[3]), bc = times(matrix[2], matrix[1]);
  const double2 determinant = direction(make_double2(ad.x - bc.x, ad.y - bc.y), &unused);
  parts[0] = parts[3] = make_double2(c, 0), parts[1] = make_double2(-s, 0), parts[2] = make_double2(s, 0);
  parts[4] = make_double2(-s / (1 + c), 0), parts[5] = overall, parts[6] = after;
  parts[7] = times(determinant, conjugate(times(times(overall, overall), after)));
}

// A block owns a member's tape, and its threads share the operations of each call.
KERNEL bind(double* tapes, word size, word members, const double* shared, const word* inputs,
            const double* varying, word stride, word columns, const word* calls, word count,
            const int* places, const double2* weights) {
  for (word member = blockIdx.x; member < members; member += gridDim.x) {
    double* reals = tapes + member * size;
    double2* numbers = (double2*)reals;
    for (word k = threadIdx.x; k < size; k += THREADS) reals[k] = shared[k];
    __syncthreads();
    for (word k = threadIdx.x; k < columns; k += THREADS)
      reals[inputs[2 * k]] = varying[inputs[2 * k + 1] + member * stride];
    for (const word* call = calls; call < calls + 6 * count; call += 6) {
      __syncthreads();
      const unsigned terms = call[2], width = call[3];
      for (unsigned op = threadIdx.x; op < call[1]; op += THREADS) {
        const int* row = places + call[4] + (word)op * (terms * width + 1);
        if (call[0] == TURN) {
          numbers[row[0]] = make_double2(cos(reals[row[1]] / 2), sin(reals[row[1]] / 2));
        } else if (call[0] == SPLIT) {
          split(numbers + row[1] / 2, numbers + row[0]);
        } else {
          double2 sum = make_double2(0, 0);
          for (unsigned term = 0; term < terms; term++) {
            double2 product = weights[call[5] + (word)op * terms + term];
            for (unsigned k = 1; k <= width; k++) {
              const int factor = row[term * width + k];
              product = times(product, factor & 1 ? conjugate(numbers[factor / 2]) : numbers[factor / 2]);
            }
            sum.x += product.x, sum.y += product.y;
          }
          numbers[row[0]] = sum;
        }
      }
    }
  }
}

KERNEL grow(const word* jobs, word members, amplitude* kets, word stride, word start, word count) {
  FOR_EACH_THREAD(i, members * count) {
    const word index = start + i % count;
    kets[MEMBER(i / count) * stride + index] = make_amplitude(index == 0, 0);
  }
}

__device__ __forceinline__ word chosen_sum(word bits, const word* table, unsigned count) {
  word sum = 0;
  for (unsigned k = 0; k < count; k++) sum ^= bits >> k & 1 ? table[k] : 0;
  return sum;
}

// Adds up each of the ring's rows, which hold a value from every thread, into a term's sum.
__device__ __forceinline__ void flush(const double* ring, double* halves, double* sums, unsigned rows, bool is_new) {
  __syncthreads();
  const unsigned row = threadIdx.x / (THREADS / RING), strand = threadIdx.x % (THREADS / RING);
  double sum = 0;
#pragma unroll
  for (int k = 0; k < RING; k++) sum += ring[row * THREADS + k * (THREADS / RING) + strand];
  halves[row * (THREADS / RING + 1) + strand] = sum;
  __syncthreads();
  if (threadIdx.x < rows) {
    sum = is_new ? 0 : sums[threadIdx.x];
#pragma unroll
    for (int k = 0; k < THREADS / RING; k++) sum += halves[threadIdx.x * (THREADS / RING + 1) + k];
    sums[threadIdx.x] = sum;
  }
}

// A block takes one part of one trip of one member, a tile at a time. For each group, a thread forms up to
// RUN products, and each term folds them under its signs. `tables` starts with the sizes and the offsets of
// the arrays of `reading.Trips`.
KERNEL read_paulis(const word* jobs, word members, const amplitude* kets, const amplitude* bras, word stride,
                   double* outputs, word output_stride, const word* __restrict__ tables) {
  extern __shared__ amplitude shared_tile[];
  __shared__ double ring[RING * THREADS], halves[THREADS + RING];
  const unsigned bits = tables[0], outer = tables[1], parts = tables[2], trips = tables[3], terms = tables[4];
  const unsigned thread = threadIdx.x, size = 1u << bits;
  const word *bounds = tables + tables[7], *groups = tables + tables[8], *masks = tables + tables[9];
  amplitude *ket = shared_tile, *bra = bras ? shared_tile + size : ket;
  for (word unit = blockIdx.x; unit < members * trips * parts; unit += gridDim.x) {
    const word part = unit % parts, trip = unit / parts % trips, member = MEMBER(unit / parts / trips);
    const word *inside = tables + tables[5] + trip * bits, *outside = tables + tables[6] + trip * outer;
    const word share = (1ull << outer) / parts, own = chosen_sum(thread, inside, bits);
    word steps[4];
#pragma unroll
    for (int k = 0; k < 4; k++) steps[k] = 7 + k < bits ? inside[7 + k] : 0;
    double* sums = outputs + member * output_stride + part * terms;
    for (word tile = part * share; tile < (part + 1) * share; tile++) {
      const word start = own ^ chosen_sum(tile, outside, outer);
      __syncthreads();
#pragma unroll
      for (int e = 0; e < RUN; e++) {
        const word index = start ^ (e & 1 ? steps[0] : 0) ^ (e & 2 ? steps[1] : 0) ^ (e & 4 ? steps[2] : 0) ^ (e & 8 ? steps[3] : 0);
        if (thread + e * THREADS < size) {
          ket[thread + e * THREADS] = kets[member * stride + index];
          if (bras) bra[thread + e * THREADS] = bras[member * stride + index];
        }
      }
      __syncthreads();
      unsigned rows = 0, term = 0;
      for (const word* group = groups + 5 * bounds[trip]; group < groups + 5 * bounds[trip + 1]; group += 5) {
        const unsigned flip = group[0], above = group[1], count = size >> (above != 0), stop = group[4];
        const bool is_imaginary = group[2], is_long = count > RUN / 2 * THREADS;
        double products[RUN];
#pragma unroll
        for (int e = 0; e < RUN; e++) {
          const unsigned j = thread + e * THREADS, i = j + (j & above);
          products[e] = 0;
          if (j < count) {
            const amplitude a = bra[i ^ flip], b = ket[i];
            products[e] = is_imaginary ? multiply_add(a.x, b.y, -(a.y * b.x)) : multiply_add(a.x, b.x, a.y * b.y);
          }
        }
        for (term = group[3]; term < stop;) {
          const word mask = masks[term];
          double folded[RUN / 2];
#pragma unroll
          for (int e = 0; e < RUN / 2; e++) folded[e] = products[e];
          if (is_long) {
#pragma unroll
            for (int e = 0; e < RUN / 2; e++) folded[e] = fma(mask & RUN / 2 * THREADS ? -1.0 : 1.0, products[e + RUN / 2], folded[e]);
          }
#pragma unroll
          for (int half = RUN / 4; half; half /= 2) {
#pragma unroll
            for (int e = 0; e < RUN / 4; e++)
              if (e < half) folded[e] = fma(mask & half * THREADS ? -1.0 : 1.0, folded[e + half], folded[e]);
          }
          ring[rows * THREADS + thread] = folded[0] * sign_of((tile << bits | (thread & size - 1)) & mask);
          term++;
          if (++rows == RING) flush(ring, halves, sums + term - RING, RING, tile == part * share), rows = 0;
        }
      }
      if (rows) flush(ring, halves, sums + term - rows, rows, tile == part * share);
    }
  }
}

KERNEL total(const word* jobs, word members, const double* rows, word stride, double* outputs,
             word output_stride, word count, word parts) {
  FOR_EACH_THREAD(i, members * count) {
    const word member = MEMBER(i / count), term = i % count;
    double sum = 0;
#pragma unroll 8
    for (word part = 0; part < parts; part++) sum += rows[member * stride + part * count + term];
    outputs[member * output_stride + term] = sum;
  }
}

KERNEL traces(const word* jobs, word members, const amplitude* kets, word stride, double* outputs,
              word output_stride, const word* diagonal, word size, const word* terms, word count) {
  FOR_EACH_THREAD(i, members * count) {
    const word member = MEMBER(i / count), term = i % count, flip = terms[2 * term], signs = terms[2 * term + 1];
    double re = 0, im = 0;
#pragma unroll 8
    for (word k = 0; k < size; k++) {
      const amplitude a = kets[member * stride + (diagonal[k] ^ flip)];
      re += sign_of(k & signs) * a.x, im += sign_of(k & signs) * a.y;
    }
    outputs[member * output_stride + 2 * term] = re, outputs[member * output_stride + 2 * term + 1] = im;
  }
}

KERNEL multiply(const word* jobs, word members, const amplitude* __restrict__ kets, amplitude* __restrict__ bras,
                word stride, word live, const double* __restrict__ tapes, word tape_stride,
                const word* __restrict__ groups, word count, const word* __restrict__ terms) {
  FOR_EACH_THREAD(i, members << live) {
    const word member = MEMBER(i >> live), index = i & (1ull << live) - 1;
    double re = 0, im = 0;
    for (const word* group = groups; group < groups + 4 * count; group += 4) {
      const amplitude a = kets[member * stride + (index ^ group[0])];
      double weight = 0;
      for (word term = group[2]; term < group[3]; term++)
        weight += sign_of(index & terms[2 * term]) * tapes[member * tape_stride + terms[2 * term + 1]];
      re += weight * (group[1] ? -a.y : a.x), im += weight * (group[1] ? a.x : a.y);
    }
    bras[member * stride + index] = make_amplitude(re, im);
  }
}
