/* Elementwise formulas on the CPU. The result is cut into chunks that stay in the first cache; a
 * strided or constant operand is first laid out flat, so each formula needs one vector loop. */
#include "ops/elementwise/formulas.h"
#include "runtime/parallel.h"

enum { CHUNK = 1024, GRAIN = 16 };

typedef union {
    float floats[CHUNK];
    int32_t ints[CHUNK];
    uint8_t bytes[CHUNK];
} chunk;

static const chunk unused; /* stands in for the operands that a formula does not have */

/* NOLINTBEGIN(bugprone-macro-parentheses): In and Out are types */
#define X(name, In, Out, operands, broadcasts, formula)                                            \
    WNI_VECTORIZED static void loop_##name(void *result, const void *const *in, int64_t first,     \
                                           int count, int mode)                                    \
    {                                                                                              \
        const In *a = in[0], *b = in[1], *c = in[2];                                               \
        Out *to = (Out *)result + first;                                                           \
        _Pragma("omp simd") for (int j = 0; j < count; j++) to[j] =                                \
            wni_formula_##name(a[j], b[j], c[j], first + j, mode);                                 \
    }
WNI_FORMULAS
#undef X
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct {
    void (*loop)(void *result, const void *const *in, int64_t first, int count, int mode);
    size_t size; /* of an operand's element */
    int operands;
    bool floats;
} formulas[] = {
#define X(name, In, Out, operands, broadcasts, formula)                                            \
    {loop_##name, sizeof(In), operands, _Generic((In)0, float : true, default : false)},
    WNI_FORMULAS
#undef X
};

#define GATHER(Type, to)                                                                           \
    for (int j = 0; j < run; j++)                                                                  \
    (to)[done + j] = ((const Type *)data)[offset + j * stride]

WNI_VECTORIZED static const void *lay_out(const wni_map_arguments *map, int k, int64_t first,
                                          int count, chunk *buffer)
{
    const void *data = map->operands[k].data;
    size_t size = formulas[map->formula].size;
    if (data && !map->operands[k].strided)
        return (const char *)data + (size_t)first * size;
    for (int j = 0; !data && j < count; j++)
        buffer->floats[j] = map->operands[k].constant;
    for (int done = 0, run; data && done < count; done += run) {
        int64_t left, offset = wni_locate(map, k, first + done, &left);
        int64_t stride = map->axes[0].strides[k];
        run = (int)wni_min(left, count - done);
        if (formulas[map->formula].floats)
            GATHER(float, buffer->floats);
        else if (size == sizeof(int32_t))
            GATHER(int32_t, buffer->ints);
        else
            GATHER(uint8_t, buffer->bytes);
    }
    return buffer;
}

static void map_chunks(const void *arguments, const wni_machine *machine, int64_t first,
                       int64_t end)
{
    const wni_map_arguments *map = arguments;
    chunk buffers[WNI_MAP_OPERANDS];
    const void *in[WNI_MAP_OPERANDS] = {&unused, &unused, &unused};
    (void)machine;
    for (int64_t at = first * CHUNK; at < end * CHUNK; at += CHUNK) {
        int count = (int)wni_min(CHUNK, map->count - at);
        for (int k = 0; k < formulas[map->formula].operands; k++)
            in[k] = lay_out(map, k, at, count, &buffers[k]);
        formulas[map->formula].loop(map->result, in, at, count, map->mode);
    }
}

void wni_map_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_map_arguments *map = arguments;
    wni_parallel_for(machine, wni_ceil_div(map->count, CHUNK), GRAIN, map_chunks, map);
}

/* ---- Programs. The chunks are shorter, since each instruction's values take one. ---- */

enum { PROGRAM_CHUNK = 256 };

/* Moves values between a chunk and memory that is not contiguous, a run of a row at a time. */
WNI_VECTORIZED static void transfer(wni_layout m, int64_t first, int count, float *values,
                                    bool store)
{
    int64_t row = first / m.width, column = first % m.width;
    for (int done = 0, run; done < count; done += run, row++, column = 0) {
        float *at = m.data + row * m.outer + column * m.inner;
        run = (int)wni_min(m.width - column, count - done);
        if (store)
            for (int64_t j = 0; j < run; j++)
                at[j * m.inner] = values[done + j];
        else
            for (int64_t j = 0; j < run; j++)
                values[done + j] = at[j * m.inner];
    }
}

/* A value that is contiguous in memory is used, or computed, right there. */
WNI_VECTORIZED static void interpret(const wni_program *program, int64_t first)
{
    float chunks[WNI_MOST_INSTRUCTIONS][PROGRAM_CHUNK], constants[WNI_MAP_OPERANDS][PROGRAM_CHUNK];
    float *values[WNI_MOST_INSTRUCTIONS];
    int count = (int)wni_min(PROGRAM_CHUNK, program->count - first);
    for (int k = 0; k < program->length; k++) {
        const wni_instruction *in = &program->code[k];
        values[k] = in->memory.data && !in->memory.width ? in->memory.data + first : chunks[k];
        if (in->formula >= 0) {
            const void *operands[WNI_MAP_OPERANDS] = {&unused, &unused, &unused};
            for (int o = 0; o < formulas[in->formula].operands; o++) {
                bool constant = in->operands[o] == WNI_IMMEDIATE;
                for (int j = 0; constant && j < count; j++)
                    constants[o][j] = in->constants[o];
                operands[o] = constant ? constants[o] : values[in->operands[o]];
            }
            formulas[in->formula].loop(values[k], operands, 0, count, in->mode);
        }
        if (in->memory.data && in->memory.width)
            transfer(in->memory, first, count, values[k], in->formula >= 0);
    }
}

static void interpret_chunks(const void *arguments, const wni_machine *machine, int64_t first,
                             int64_t end)
{
    (void)machine;
    for (int64_t i = first; i < end; i++)
        interpret(arguments, i * PROGRAM_CHUNK);
}

void wni_program_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_program *program = arguments;
    wni_parallel_for(machine, wni_ceil_div(program->count, PROGRAM_CHUNK), 2.0 * GRAIN,
                     interpret_chunks, program);
}
