/* Products with weights that stay 16-bit or 4-bit in memory. Decoding is bound by reading the weights, and torch has
   no such product that is both quick and precise. With a constant `height`, a tile's sums stay in registers. */

#include "common.h"

enum { PANEL = 32, TALLEST = 6 }; /* outputs in a task, and rows in a tile */

/* Widening a weight competes with multiplying, so a tile takes as many rows as the registers have sums for. */
INLINE void tile_16bit(const Matrix *matrix, const float *x, float *y, int64_t first, int height, int width, int kind) {
    int64_t inputs = matrix->inputs;
    const uint16_t *weights = (const uint16_t *)matrix->weights + first * inputs;
    __m256 sums[TALLEST][4] = {0};
#pragma GCC unroll 2
    for (int64_t k = 0; k < inputs; k += 8) {
        __builtin_prefetch(weights + 4 * inputs + width * k);
        __m256 widened[4];
        UNROLLED (int n = 0; n < width; n++)
            widened[n] = load(weights, n * inputs + k, kind);
        UNROLLED (int m = 0; m < height; m++) {
            __m256 input = _mm256_loadu_ps(x + m * inputs + k);
            __asm__("" : "+x"(input)); /* or the compiler loads it again for each output */
            UNROLLED (int n = 0; n < width; n++)
                sums[m][n] = _mm256_fmadd_ps(widened[n], input, sums[m][n]);
        }
    }
    UNROLLED (int m = 0; m < height; m++) {
        __m128 totals = four_sums(sums[m]);
        UNROLLED (int n = 0; n < width; n++)
            y[m * matrix->outputs + first + n] = totals[n] + (matrix->bias ? matrix->bias[first + n] : 0);
    }
}

INLINE void panel_16bit(const Matrix *matrix, const float *x, float *y, int64_t rows, int64_t panel, int kind) {
    for (int64_t row = 0, height; row < rows; row += height) {
        int64_t left = rows - row;
        height = left <= TALLEST ? left : left <= 8 ? 4 : TALLEST;
        UNROLLED (int tall = 1; tall <= TALLEST; tall++) {
            int width = tall > 2 ? 2 : 4;
            if (tall == height)
                for (int64_t first = panel; first < panel + PANEL && first < matrix->outputs; first += width)
                    tile_16bit(matrix, x + row * matrix->inputs, y + row * matrix->outputs, first, tall, width, kind);
        }
    }
}

/* Each 32-bit lane gains the products of its four bytes. Without VNNI it holds two 16-bit sums, which have room for
   one block: 8 * 2 * 15 * 127 < 32768. */
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define ADD_PRODUCTS _mm256_dpbusd_epi32
#define WHOLE(sums) (sums)
#elif defined(__AVXVNNI__)
#define ADD_PRODUCTS _mm256_dpbusd_avx_epi32
#define WHOLE(sums) (sums)
#else
#define ADD_PRODUCTS(sums, nibbles, steps) _mm256_add_epi16(sums, _mm256_maddubs_epi16(nibbles, steps))
#define WHOLE(sums) _mm256_madd_epi16(sums, _mm256_set1_epi16(1))
#endif

INLINE void tile_4bit(const Matrix *matrix, const Block *x, float *y, int64_t first, int height) {
    int64_t blocks = matrix->inputs / 32, in_a_group = matrix->group / 32;
    const __m256i *weights = (const __m256i *)(matrix->weights + first * matrix->inputs / 2);
    const uint16_t *groups = matrix->groups + 2 * first * (matrix->inputs / matrix->group);
    __m256i nibble = _mm256_set1_epi8(15);
    __m256 totals[4][2] = {0};
    for (int64_t start = 0; start < blocks; start += in_a_group, groups += 32) {
        __m256 scales[2] = {load(groups, 0, FLOAT16), load(groups, 8, FLOAT16)};
        float plain[4] = {0};
        __builtin_prefetch(groups + 256);
        for (const Block *block = x + start; block < x + start + in_a_group; block++, weights += 8) {
            __m256i sums[4][2] = {0};
            UNROLLED (int k = 0; k < 8; k++) {
                if (k % 2 == 0)
                    __builtin_prefetch(weights + k + 64);
                __m256i bytes = _mm256_loadu_si256(weights + k);
                __m256i halves[2] = {bytes & nibble, _mm256_srli_epi16(bytes, 4) & nibble};
                UNROLLED (int m = 0; m < height; m++) {
                    __m256i steps = _mm256_set1_epi32(block[m * blocks].steps[k]);
                    UNROLLED (int n = 0; n < 2; n++) {
                        sums[m][n] = ADD_PRODUCTS(sums[m][n], halves[n], steps);
                        __asm__("" : "+x"(sums[m][n])); /* or the compiler puts off the additions, and spills */
                    }
                }
            }
            UNROLLED (int m = 0; m < height; m++) {
                plain[m] += block[m * blocks].sum;
                UNROLLED (int n = 0; n < 2; n++) {
                    __m256 scale = scales[n] * block[m * blocks].scale;
                    totals[m][n] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(WHOLE(sums[m][n])), scale, totals[m][n]);
                }
            }
        }
        UNROLLED (int n = 0; n < 2; n++) {
            __m256 offset = load(groups, 16 + 8 * n, FLOAT16) * scales[n];
            UNROLLED (int m = 0; m < height; m++)
                totals[m][n] = _mm256_fnmadd_ps(offset, _mm256_set1_ps(plain[m]), totals[m][n]);
        }
    }
    UNROLLED (int n = 0; n < 2; n++) {
        __m256 bias = matrix->bias ? _mm256_loadu_ps(matrix->bias + first + 8 * n) : _mm256_setzero_ps();
        UNROLLED (int m = 0; m < height; m++)
            _mm256_storeu_ps(y + m * matrix->outputs + first + 8 * n, totals[m][n] + bias);
    }
}

static void panel_4bit(const Matrix *matrix, const Block *x, float *y, int64_t rows, int64_t panel) {
    for (int64_t first = panel; first < panel + PANEL && first < matrix->outputs; first += 16) {
        for (int64_t row = 0; row < rows; row += 4) {
            const Block *from = x + row * matrix->inputs / 32;
            float *to = y + row * matrix->outputs;
            if (rows - row >= 4) tile_4bit(matrix, from, to, first, 4);
            else if (rows - row == 3) tile_4bit(matrix, from, to, first, 3);
            else if (rows - row == 2) tile_4bit(matrix, from, to, first, 2);
            else tile_4bit(matrix, from, to, first, 1);
        }
    }
}

static void round_block(const float *x, Block *block) {
    __m256 largest = {0}, poison = {0}, sum = {0};
    __m256i steps[4];
    UNROLLED (int i = 0; i < 4; i++) {
        largest = _mm256_max_ps(largest, magnitude(load(x, 8 * i, FLOAT32)));
        poison += load(x, 8 * i, FLOAT32) * 0; /* so that an input that is not finite shows in the result */
    }
    float scale = fmaxf(max_of(largest), 1e-30f) / 127;
    UNROLLED (int i = 0; i < 4; i++) {
        steps[i] = _mm256_cvtps_epi32(load(x, 8 * i, FLOAT32) / scale);
        sum += _mm256_cvtepi32_ps(steps[i]);
    }
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(steps[0], steps[1]), _mm256_packs_epi32(steps[2], steps[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((__m256i *)block->steps, bytes);
    block->scale = scale;
    block->sum = sum_of(sum + poison) * scale;
}

void product(Worker *worker, const Matrix *matrix, const float *x, Block *blocks, float *y, int64_t rows) {
    if (matrix->kind == INT4)
        FOR_TASKS (block, rows * matrix->inputs / 32, 128)
            round_block(x + 32 * block, blocks + block);
    FOR_TASKS (panel, (matrix->outputs + PANEL - 1) / PANEL, 1) {
        if (matrix->kind == INT4) panel_4bit(matrix, blocks, y, rows, panel * PANEL);
        else if (matrix->kind == BFLOAT16) panel_16bit(matrix, x, y, rows, panel * PANEL, BFLOAT16);
        else panel_16bit(matrix, x, y, rows, panel * PANEL, FLOAT16);
    }
}

void multiply(const Matrix *matrix, const float *x, Block *blocks, float *y, int64_t rows, int64_t threads) {
    Team team = {0};
#pragma omp parallel num_threads(threads)
    product(&(Worker){&team, threads}, matrix, x, blocks, y, rows);
}
