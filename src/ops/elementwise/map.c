/* Broadcasting: from tensors and their shapes to the arguments of one launch. */
#include "ops/elementwise/map.h"

#define DTYPE(Type) _Generic((Type)0, float : WN_FLOAT32, int32_t : WN_INT32, uint8_t : WN_UINT8)

static const struct {
    wni_kernel kernel;
    wn_dtype in, out;
} formulas[] = {
#define X(name, In, Out, operands, broadcasts, formula)                                            \
    {{"map " #name, sizeof(wni_map_arguments), wni_map_cpu, WNI_CUDA(wni_map_cuda)},               \
     DTYPE(In),                                                                                    \
     DTYPE(Out)},
    WNI_FORMULAS
#undef X
};

static const wni_kernel program_kernel = {"fused maps", sizeof(wni_program), wni_program_cpu,
                                          WNI_CUDA(wni_program_cuda)};

static const wni_formula copies[] = {WNI_COPY_FLOATS, WNI_COPY_INTS, WNI_COPY_BYTES};

/* Lists the result's axes, innermost first. It drops those of size 1, and merges an axis with the
 * one inside it if every operand steps over the two as over one. */
static void list_axes(wni_map_arguments *arguments, const wn_shape *shape,
                      int64_t strides[WNI_MAP_OPERANDS][WN_MAX_RANK])
{
    int64_t inside = 1;
    for (int axis = shape->rank - 1; axis >= 0; inside *= shape->dims[axis--]) {
        int64_t size = shape->dims[axis];
        if (size == 1)
            continue;
        int last = arguments->rank - 1;
        bool merges = last >= 0;
        for (int k = 0; k < WNI_MAP_OPERANDS; k++) {
            arguments->operands[k].strided |=
                arguments->operands[k].data && strides[k][axis] != inside;
            merges = merges && strides[k][axis] == arguments->axes[last].strides[k] *
                                                       arguments->axes[last].size.value;
        }
        if (merges) {
            arguments->axes[last].size = wni_divisor_of(arguments->axes[last].size.value * size);
            continue;
        }
        arguments->axes[arguments->rank].size = wni_divisor_of(size);
        for (int k = 0; k < WNI_MAP_OPERANDS; k++)
            arguments->axes[arguments->rank].strides[k] = strides[k][axis];
        arguments->rank++;
    }
}

/* Offers a map for fusion, if a program can express it. */
static void offer(wn_context *ctx, const wni_map_arguments *map)
{
    bool floats =
        formulas[map->formula].in == WN_FLOAT32 && formulas[map->formula].out == WN_FLOAT32;
    if (!ctx->is_recording || !floats || map->rank > 2 || map->count > INT32_MAX)
        return;
    wni_program program = {(int32_t)map->count, .capacity = WNI_MOST_INSTRUCTIONS};
    wni_instruction op = {(int)map->formula, map->mode, .memory = {.data = map->result}};
    for (int k = 0; k < WNI_MAP_OPERANDS; k++) {
        wni_layout from = {.data = (float *)map->operands[k].data};
        if (map->operands[k].strided)
            from = (wni_layout){from.data, (uint32_t)map->axes[0].size.value,
                                (uint32_t)map->axes[0].strides[k], map->axes[1].strides[k]};
        op.operands[k] = from.data ? program.length : WNI_IMMEDIATE;
        op.constants[k] = map->operands[k].constant;
        if (from.data)
            program.code[program.length++] = (wni_instruction){WNI_LOAD, .memory = from};
    }
    program.code[program.length++] = op;
    wni_offer_fusion(ctx, &program_kernel, &program);
}

void wni_offer_copy(wn_context *ctx, wni_layout to, wni_layout from, int64_t count)
{
    if (!ctx->is_recording || count > INT32_MAX)
        return;
    wni_instruction copy = {WNI_COPY_FLOATS, 0, {0, WNI_IMMEDIATE, WNI_IMMEDIATE}, .memory = to};
    wni_offer_fusion(ctx, &program_kernel,
                     &(wni_program){(int32_t)count, 2, WNI_MOST_INSTRUCTIONS,
                                    .code = {{WNI_LOAD, .memory = from}, copy}});
}

static void launch(wn_tensor *to, const wni_map *map,
                   int64_t strides[WNI_MAP_OPERANDS][WN_MAX_RANK])
{
    wni_map_arguments arguments = {.formula = map->formula, .mode = map->mode, .count = to->count};
    for (int k = 0; k < WNI_MAP_OPERANDS; k++)
        arguments.operands[k] =
            (wni_map_operand){.data = wni_read(map->operands[k]), .constant = map->constants[k]};
    arguments.result = wni_write(to);
    list_axes(&arguments, &to->shape, strides);
    if (!to->count)
        return;
    const wni_map_operand *in = arguments.operands;
    wni_launch_declared(to->object.ctx, &formulas[map->formula].kernel, &arguments,
                        WNI_AT(in[0].data, in[1].data, in[2].data), WNI_AT(arguments.result), 0);
    offer(to->object.ctx, &arguments);
}

void wni_map_into(wn_tensor *to, wni_map map)
{
    if (!to || to->object.ctx->status)
        return;
    int64_t strides[WNI_MAP_OPERANDS][WN_MAX_RANK] = {{0}};
    for (int k = 0; k < WNI_MAP_OPERANDS; k++) {
        const wn_tensor *t = map.operands[k];
        int64_t inside = 1;
        for (int back = 1; t && back <= t->shape.rank; back++) {
            int64_t size = t->shape.dims[t->shape.rank - back];
            strides[k][to->shape.rank - back] = size == 1 ? 0 : inside;
            inside *= size;
        }
    }
    launch(to, &map, strides);
}

/* Widens `shape` to hold `other` too, as NumPy does. False if the two do not fit. */
static bool broadcast(wn_shape *shape, const wn_shape *other)
{
    wn_shape wide = {.rank = (int)wni_max(shape->rank, other->rank)};
    for (int back = 1; back <= wide.rank; back++) {
        int64_t a = back > shape->rank ? 1 : shape->dims[shape->rank - back];
        int64_t b = back > other->rank ? 1 : other->dims[other->rank - back];
        if (a != b && a != 1 && b != 1)
            return false;
        wide.dims[wide.rank - back] = a == 1 ? b : a;
    }
    *shape = wide;
    return true;
}

wn_tensor *wni_map_new(wn_context *ctx, wni_map map)
{
    wn_shape shape = WN_SCALAR;
    for (int k = 0; k < WNI_MAP_OPERANDS; k++)
        if (map.operands[k] && !broadcast(&shape, &map.operands[k]->shape))
            wni_fail(ctx, WN_ERROR_SHAPE,
                     "shapes %s and %s do not broadcast: from the last axis on, sizes must be "
                     "equal or 1",
                     wni_show(&shape).text, wni_show(&map.operands[k]->shape).text);
    wn_tensor *result = wni_empty(ctx, shape, formulas[map.formula].out);
    wni_map_into(result, map);
    return result;
}

void wni_copy_strided(wn_tensor *to, const wn_tensor *from, const int64_t *strides)
{
    int64_t all[WNI_MAP_OPERANDS][WN_MAX_RANK] = {{0}};
    for (int axis = 0; axis < to->shape.rank; axis++)
        all[0][axis] = strides[axis];
    launch(to, &WNI_MAP(copies[from->dtype], from), all);
}

void wni_copy_into(wn_tensor *to, const wn_tensor *from)
{
    if (!to || !from)
        return;
    wn_shape shape = to->shape;
    if (!broadcast(&shape, &from->shape) || !wni_same_shape(&shape, &to->shape))
        wni_fail(to->object.ctx, WN_ERROR_SHAPE, "shape %s does not broadcast to %s",
                 wni_show(&from->shape).text, wni_show(&to->shape).text);
    wni_map_into(to, WNI_MAP(copies[from->dtype], from));
}
