/* The twin of decoding/sampling.py, for draws among a few candidates or all. One thread is enough for it. */

#include <stdlib.h>
#include <string.h>

#include "common.h"

enum { FEW = 128 }; /* for more, a sort is quicker than insertion */

typedef struct {
    float slot, repetition, presence, frequency, temperature, candidates, top_p, uniform, forced, shown;
} Draw;

/* Keeps the `size` highest values that it is offered, highest first. */
INLINE void offer(float *values, int64_t *ids, int64_t size, float value, int64_t id) {
    if (!(value > values[size - 1]))
        return;
    int64_t rank = size - 1;
    for (; rank > 0 && values[rank - 1] < value; rank--)
        values[rank] = values[rank - 1], ids[rank] = ids[rank - 1];
    values[rank] = value, ids[rank] = id;
}

INLINE float penalized(float score, int32_t count, const Draw *draw) {
    if (!count)
        return score;
    score = score > 0 ? score / draw->repetition : score * draw->repetition;
    return score - draw->presence * (count > 1) - draw->frequency * (count >> 1);
}

INLINE float weight(const float *scores, int64_t rank, const Draw *draw) {
    return expf((scores[rank] - scores[0]) / draw->temperature);
}

/* The drawn rank among scores that descend, or -1 if it takes more of them to tell. `rest` is the others' weight. */
static int64_t drawn_rank(const float *scores, int64_t size, double rest, const Draw *draw) {
    double listed = 0, kept = 0, passed = 0;
    for (int64_t rank = 0; rank < size; rank++)
        listed += weight(scores, rank, draw);
    int64_t count = 0;
    do kept += weight(scores, count, draw);
    while (++count < size && kept < draw->top_p * (listed + rest));
    if (rest > 0 && kept < draw->top_p * (listed + rest)) {
        kept += rest;
        if (draw->top_p < 1 || kept * draw->uniform >= listed)
            return -1;
    }
    int64_t rank = 0;
    while (rank < count - 1 && (passed += weight(scores, rank, draw)) <= kept * draw->uniform)
        rank++;
    while (rank && !(weight(scores, rank, draw) > 0))
        rank--;
    return rank;
}

static int descending(const void *one, const void *other) {
    return (*(const float *)one < *(const float *)other) - (*(const float *)one > *(const float *)other);
}

/* Without top-k, a draw seldom passes the likeliest few, so the others are only added up until it does.
   `scores` has room for twice the vocabulary and eight more. */
static int64_t choose(const float *logits, int64_t vocab, const Draw *draw, const int32_t *counts, const int32_t *mask,
                      float *scores) {
    int64_t size = draw->candidates > FEW ? FEW : draw->candidates, ids[FEW] = {0};
    float tops[FEW];
    for (int64_t rank = 0; rank < size; rank++)
        tops[rank] = -INFINITY;
    for (int64_t id = 0; id < vocab; id++) {
        scores[id] = !mask || mask[id / 32] >> id % 32 & 1 ? penalized(logits[id], counts[id], draw) : -INFINITY;
        offer(tops, ids, size, scores[id], id);
    }
    double rest = 0;
    if (draw->candidates > FEW && tops[FEW - 1] > -INFINITY) {
        float *others = memcpy(scores + vocab, scores, vocab * sizeof *scores);
        for (int64_t rank = 0; rank < FEW; rank++)
            others[ids[rank]] = -INFINITY;
        _mm256_storeu_ps(others + vocab, _mm256_set1_ps(-INFINITY));
        for (int64_t id = 0; id < vocab; id += 8)
            rest += sum_of(exponential((load(others, id, FLOAT32) - tops[0]) / draw->temperature));
    }
    int64_t rank = drawn_rank(tops, size, rest, draw), id = 0;
    if (rank >= 0)
        return ids[rank];
    float *sorted = memcpy(scores + vocab, scores, vocab * sizeof *scores);
    qsort(sorted, vocab, sizeof *sorted, descending);
    rank = drawn_rank(sorted, vocab, 0, draw);
    int64_t ties = 0; /* with the drawn score, before it */
    while (ties < rank && sorted[rank - ties - 1] == sorted[rank])
        ties++;
    while (id < vocab - 1 && (scores[id] != sorted[rank] || ties--))
        id++;
    return id;
}

/* The log of the sum of the exponentials, or NaN if a logit is not finite. */
static float log_total(const float *logits, int64_t vocab, float top) {
    __m256 sum = {0};
    int64_t id = 0;
    for (; id + 8 <= vocab; id += 8)
        sum += exponential(load(logits, id, FLOAT32) - top) + load(logits, id, FLOAT32) * 0;
    for (; id < vocab; id++)
        sum[0] += expf(logits[id] - top) + logits[id] * 0;
    return top + logf(sum_of(sum));
}

/* results: [rows, 1 + shown, 2]. masks: [rows, words], with no words where no row has a mask. */
void sample(const float *logits, const Draw *draws, const int32_t *masks, int32_t *counts, int64_t *newest,
            float *results, float *scores, int64_t rows, int64_t vocab, int64_t words, int64_t shown, int64_t threads) {
    for (int64_t row = 0; row < rows; row++, logits += vocab, results += 2 + 2 * shown) {
        int64_t slot = draws[row].slot, token = draws[row].forced, ids[shown + 1];
        if (token < 0) {
            token = choose(logits, vocab, draws + row, counts + slot * vocab, words ? masks + row * words : NULL, scores);
            newest[slot] = token;
            counts[slot * vocab + token] += 2;
        }
        float tops[shown + 1];
        for (int64_t rank = 0; rank <= shown; rank++)
            tops[rank] = -INFINITY, ids[rank] = 0;
        for (int64_t id = 0; id < vocab; id++)
            offer(tops, ids, shown + 1, logits[id], id);
        float total = log_total(logits, vocab, tops[0]);
        results[0] = isnan(total) ? -1 : token;
        results[1] = logits[token] - total;
        for (int64_t rank = 0; rank < shown; rank++)
            results[2 + 2 * rank] = ids[rank], results[3 + 2 * rank] = tops[rank] - total;
    }
}
