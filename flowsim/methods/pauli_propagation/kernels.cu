// One launch carries the terms through one step, in place. `step_table.py` lays the steps out.
//
// The terms that a step mixes form a group, and find each other through an index of their hashes. The first
// one that is present leads: its thread alone reads and writes the group, so no thread waits for another.
// New terms are appended in no fixed order, but no coefficient or total depends on that order.

typedef unsigned long long Word;
#define THREADS 256
#define MEMBERS 2048
#define ABSENT 0xffffffffu
enum { CHECKED, COUNTING, FORCED };

// What one launch leaves for the next and for the host. Losses are whole numbers, so that they add exactly.
struct Turn { Word is_done, count_before, alive_before, born, gained, small[2], heavy[2]; };

struct Store {
  Word *words, *hashes;
  double* coefficients;
  Word *index, *table, width, capacity, slots, max_terms, max_weight, spare_gaps;
  double cutoff, heavy_unit;
  Turn turns[1];
};

// A term is a pattern's basis string times a rest.
struct Pattern { Word phase, hash[2], basis[1]; };

struct Step {
  int columns, probe_count;
  const Word *groups, *places, *probes, *patterns;
  __device__ const Pattern& pattern(unsigned number) const {
    return *(const Pattern*)(patterns + number * (3 + columns));
  }
};

// An entry of the index has 32 bits of a hash above, and its term's place plus one below.
__device__ __forceinline__ Word first_slot(const Store& store, Word hash) { return (hash >> 32) * store.slots >> 32; }

__device__ __forceinline__ void insert(const Store& store, Word hash, Word term) {
  Word slot = first_slot(store, hash);
  while (atomicCAS(store.index + slot, 0ull, hash << 32 | (term + 1))) slot = slot + 1 < store.slots ? slot + 1 : 0;
}

// Among the first `count` terms. Entries that other threads add meanwhile only lengthen the search.
__device__ __forceinline__ unsigned find(const Store& store, Word hash, Word check, Word count) {
  for (Word slot = first_slot(store, hash);; slot = slot + 1 < store.slots ? slot + 1 : 0) {
    const Word entry = store.index[slot], term = (entry & 0xffffffffull) - 1;
    if (!entry) return ABSENT;
    if (entry >> 32 == (hash & 0xffffffffull) && term < count)
      if (store.hashes[2 * term] == hash && store.hashes[2 * term + 1] == check) return term;
  }
}

// Of another pattern's basis string times the term's rest.
__device__ __forceinline__ double sign_of(const Store& store, const Step& step, Word term, const Pattern& own,
                                          const Pattern& other) {
  int phase = other.phase;
  for (int column = 0; column < step.columns; column++) {
    const Word left = other.basis[column];
    const Word rest = store.words[step.places[column] * store.capacity + term] ^ own.basis[column];
    const Word both = left ^ rest;
    phase += __popcll(rest & rest >> 32) + 2 * __popcll(left >> 32 & rest) - __popcll(both & both >> 32);
  }
  return 1 - (phase & 2);
}

// Writes the term with the other pattern to `target`, if there is one, and gives its weight.
__device__ __forceinline__ Word spawn(const Store& store, const Step& step, Word term, const Pattern& own,
                                      const Pattern& other, Word* target) {
  Word weight = 0;
  int column = 0;
  for (Word place = 0; place < store.width; place++) {
    Word word = store.words[place * store.capacity + term];
    if (column < step.columns && step.places[column] == place)
      word ^= own.basis[column] ^ other.basis[column], column++;
    if (target) target[place * store.capacity] = word;
    weight += __popcll((word | word << 32) >> 32);
  }
  return weight;
}

__device__ __forceinline__ void lose(Word* totals, double share, double weight_scale, double size_scale) {
  totals[0] += (Word)ceil(share * share * weight_scale), totals[1] += (Word)ceil(share * size_scale);
}

extern "C" __global__ void __launch_bounds__(256) index_terms(const Store* given, Word count) {
  const Store store = *given;
  for (Word term = blockIdx.x * (Word)THREADS + threadIdx.x; term < count; term += gridDim.x * (Word)THREADS)
    insert(store, store.hashes[2 * term], term);
}

// A checked launch does nothing if the host must first thin, compact or enlarge the store; nor do later ones.
extern "C" __global__ void __launch_bounds__(256) apply_step(Store* given, Word offset, Word turn, Word mode) {
  __shared__ unsigned places[MEMBERS];
  __shared__ double values[MEMBERS];
  __shared__ Word block_totals[5];
  const Store store = *given;
  const Turn* last = given->turns + turn;
  Turn* next = given->turns + turn + 1;
  const Word *head = store.table + offset, *mixing = store.table + head[2], largest_group = mixing[0];
  const Word count = last->count_before + last->born, alive = last->alive_before + last->gained;
  const bool must_wait = alive > store.max_terms || count > alive + alive / 4 + store.spare_gaps ||
                         count * largest_group > store.capacity;
  if (!last->is_done || (mode == CHECKED && must_wait)) return;
  if (!blockIdx.x && !threadIdx.x) next->is_done = 1, next->count_before = count, next->alive_before = alive;
  // A group's members lie in shared memory, so large groups leave some threads idle.
  const unsigned lanes = largest_group * THREADS > MEMBERS ? MEMBERS / largest_group : THREADS, lane = threadIdx.x;
  if (blockIdx.x * (Word)lanes >= count) return;
  if (lane < 5) block_totals[lane] = 0;
  __syncthreads();

  Step step = {(int)head[0], (int)head[1], mixing + 1, head + 3};
  step.probes = step.places + step.columns, step.patterns = step.probes + step.probe_count * step.columns;
  Word totals[5] = {};
  for (Word term = blockIdx.x * (Word)lanes + lane; lane < lanes && term < count; term += gridDim.x * (Word)lanes) {
    unsigned number = 0;
    for (int column = 0; column < step.columns; column++) {
      const Word word = store.words[step.places[column] * store.capacity + term];
      for (int bit = 0; bit < step.probe_count; bit++)
        number ^= (__popcll(word & step.probes[bit * step.columns + column]) & 1) << bit;
    }
    if (!step.groups[number]) continue;
    const Word *group = mixing + step.groups[number], *members = group + 1;
    const unsigned size = group[0];
    const double* matrix = (const double*)(members + size);
    const Pattern& own = step.pattern(number);
    const Word key = store.hashes[2 * term] ^ own.hash[0], check = store.hashes[2 * term + 1] ^ own.hash[1];

    bool leads = false;
    for (unsigned member = 0; member < size; member++) {
      const Pattern& other = step.pattern(members[member]);
      const bool is_own = members[member] == number;
      const unsigned place = is_own ? term : find(store, key ^ other.hash[0], check ^ other.hash[1], count);
      leads |= is_own;
      if (place != ABSENT && !leads) break;
      places[member * lanes + lane] = place;
      values[member * lanes + lane] =
          place == ABSENT ? 0 : store.coefficients[place] * sign_of(store, step, term, own, other);
    }
    if (!leads) continue;

    for (unsigned member = 0; member < size; member++) {
      const Pattern& other = step.pattern(members[member]);
      Word place = places[member * lanes + lane];
      double value = 0;
      for (unsigned source = 0; source < size; source++)
        value += values[source * lanes + lane] * matrix[source * size + member];
      if (fabs(value) < store.cutoff) {
        lose(totals + 1, fabs(value) / store.cutoff, 0x1p30, 0x1p30), value = 0;
      } else if (place == ABSENT && store.max_weight && spawn(store, step, term, own, other, 0) > store.max_weight) {
        lose(totals + 3, fabs(value) / store.heavy_unit, 0x1p60, 0x1p44), value = 0;
      }
      totals[0] += (value != 0) - (values[member * lanes + lane] != 0);
      if (place == ABSENT) {
        if (value == 0) continue;
        place = count + atomicAdd(&next->born, 1ull);
        if (mode == COUNTING) continue;
        spawn(store, step, term, own, other, store.words + place);
        store.hashes[2 * place] = key ^ other.hash[0], store.hashes[2 * place + 1] = check ^ other.hash[1];
        insert(store, key ^ other.hash[0], place);
      }
      if (mode != COUNTING) store.coefficients[place] = value * sign_of(store, step, term, own, other);
    }
  }
  for (int kind = 0; kind < 5; kind++)
    if (totals[kind]) atomicAdd(block_totals + kind, totals[kind]);
  __syncthreads();
  if (lane < 5 && block_totals[lane]) atomicAdd(&next->gained + lane, block_totals[lane]);
}
