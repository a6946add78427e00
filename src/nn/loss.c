/* Losses. The forward pass keeps each output's derivative for the backward pass. */
#include <inttypes.h>

#include "nn/loss.h"
#include "nn/loss_kernel.h"
#include "runtime/parallel.h"
#include "tensor/tape.h"

static wni_accumulator class_row_cpu(const wni_loss_args *a, int64_t r, wni_state *state)
{
    const float *logits = a->outputs + r * a->width;
    int32_t label = ((const int32_t *)a->targets)[r];
    if (label < 0 || label >= a->width) {
        wni_raise(state, WNI_FAULT_LABEL, a->first_row + r, label, a->width);
        label = 0;
    }
    int64_t best = 0;
    for (int64_t c = 1; c < a->width; c++)
        best = logits[c] > logits[best] ? c : best;
    double sum = 0, shares = 0;
    for (int64_t c = 0; c < a->width; c++) {
        sum += expf(logits[c] - logits[best]);
        shares += wni_class_share(&a->rule, c, label, a->width);
    }
    wni_class_row row = {logits[best], (float)sum, (float)shares};
    wni_accumulator accumulator = {0, wni_class_weight(&a->rule, label), best == label};
    for (int64_t c = 0; c < a->width; c++) {
        wni_term term =
            wni_class_term(row, logits[c], wni_class_share(&a->rule, c, label, a->width));
        accumulator.loss += term.loss;
        if (a->derivatives)
            a->derivatives[r * a->width + c] = term.derivative * a->derivative_scale;
    }
    return accumulator;
}

static wni_accumulator number_cpu(const wni_loss_args *a, int64_t i)
{
    float output = a->outputs[i], target = ((const float *)a->targets)[i];
    wni_term term = wni_number_term(&a->rule, output, target);
    if (a->derivatives)
        a->derivatives[i] = term.derivative * a->derivative_scale;
    return (wni_accumulator){term.loss, 1, wni_number_is_right(output, target)};
}

enum { CPU_PART = 4096 /* outputs, unless that would make too many parts */ };

static void sum_parts(const void *arguments, const wni_machine *machine, int64_t first, int64_t end)
{
    const wni_loss_args *a = arguments;
    bool classes = a->rule.kind == WN_CROSS_ENTROPY;
    int64_t items = classes ? a->rows : a->rows * a->width;
    int64_t each = wni_ceil_div(items, a->part_count);
    for (int64_t p = first; p < end; p++) {
        wni_accumulator part = {0};
        for (int64_t i = p * each; i < wni_min(items, (p + 1) * each); i++)
            wni_accumulate(&part, classes ? class_row_cpu(a, i, machine->state) : number_cpu(a, i));
        a->parts[p] = part;
    }
}

static void loss_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_loss_args *a = arguments;
    int64_t each = a->rows * a->width / wni_max(1, a->part_count);
    wni_parallel_for(machine, a->part_count, wni_grain(CPU_PART / 2, each), sum_parts, a);
}

static void mean_cpu(const void *arguments, const wni_machine *machine)
{
    const wni_loss_args *a = arguments;
    wni_accumulator total = {0};
    for (int p = 0; p < a->part_count; p++)
        wni_accumulate(&total, a->parts[p]);
    wni_loss_finish(a, total, machine->state);
}

static const wni_kernel loss_kernel = {"loss", sizeof(wni_loss_args), loss_cpu,
                                       WNI_CUDA(wni_loss_cuda)},
                        mean_kernel = {"loss_mean", sizeof(wni_loss_args), mean_cpu,
                                       WNI_CUDA(wni_loss_mean_cuda)};

static void launch(wn_context *ctx, wni_loss_args a)
{
    int64_t outputs_a_part = wni_on_gpu(ctx) ? 64 : CPU_PART;
    a.part_count = (int)wni_min(wni_min(a.rows, WNI_LOSS_PARTS),
                                wni_ceil_div(a.rows * a.width, outputs_a_part));
    wni_buffer *parts = wni_buffer_new(ctx, (size_t)a.part_count * sizeof(wni_accumulator));
    a.parts = wni_buffer_write(parts);
    wni_launch_declared(ctx, &loss_kernel, &a, WNI_AT(a.outputs, a.targets, a.rule.class_weights),
                        WNI_AT(a.derivatives, a.parts),
                        a.rule.kind == WN_CROSS_ENTROPY ? WNI_RAISES : 0);
    wni_launch_declared(ctx, &mean_kernel, &a, WNI_AT(a.parts, a.given),
                        WNI_AT(a.results, a.accumulator), WNI_RAISES);
    wni_buffer_release(parts);
}

enum { OUTPUTS, TARGETS, DERIVATIVES, SCALE, CLASS_WEIGHTS };

typedef struct {
    wni_loss_rule rule;
    uint64_t weights_version; /* only higher derivatives read the class weights again */
} loss_settings;

_Static_assert(sizeof(loss_settings) <= WNI_SETTINGS_BYTES, "a node holds it");

/* The kernel's derivatives again, in ops that can be differentiated. */
static wn_tensor *composed_derivatives(const wni_node *node, const loss_settings *settings)
{
    const wni_loss_rule *rule = &settings->rule;
    const wn_tensor *outputs = node->inputs[OUTPUTS], *targets = node->inputs[TARGETS];
    const wn_tensor *weights = node->inputs[CLASS_WEIGHTS];
    float count = (float)targets->count;
    if (rule->kind == WN_BINARY_CROSS_ENTROPY)
        return wn_div_scalar(wn_sub(wn_activate(outputs, WN_SIGMOID), targets), count);
    if (rule->kind == WN_HUBER)
        return wn_div_scalar(wn_clamp(wn_sub(outputs, targets), -rule->delta, rule->delta), count);
    if (rule->kind == WN_MSE)
        return wn_div_scalar(wn_sub(outputs, targets), count / 2);
    /* They are the softmax times the sum of the row's shares, less a constant. So they are the
     * kernel's values plus a zero that changes as that term does. */
    wn_tensor *softmax = wn_softmax(outputs, 1), *zero = wn_sub(softmax, wn_detach(softmax));
    if (!weights)
        return wn_add(node->inputs[DERIVATIVES], wn_div_scalar(zero, count));
    if (weights->buffer->version != settings->weights_version)
        wni_fail(node->ctx, WN_ERROR_STATE,
                 "the class weights of %s were overwritten since, so only wn_backward can "
                 "differentiate it",
                 node->name);
    wn_tensor *of_labels = wn_gather_rows(wn_reshape(weights, WN_SHAPE(-1, 1)), targets);
    wn_tensor *shares = wn_add(wn_mul_scalar(of_labels, 1 - rule->smoothing),
                               wn_mul_scalar(wn_mean(weights, WN_ALL), rule->smoothing));
    return wn_add(node->inputs[DERIVATIVES], wn_mul(zero, shares));
}

static void loss_rule(const wni_node *node, wn_tensor *grad, wn_tensor **grads)
{
    wn_tensor *const *kept = node->inputs;
    const loss_settings *settings = (const loss_settings *)node->settings;
    wn_tensor *derivatives =
        node->ctx->differentiating ? composed_derivatives(node, settings) : kept[DERIVATIVES];
    wn_tensor *scale = !grad ? kept[SCALE] : kept[SCALE] ? wn_mul(grad, kept[SCALE]) : grad;
    grads[OUTPUTS] = scale ? wn_mul(derivatives, scale) : derivatives;
    if (!wni_wants(node, TARGETS))
        return;
    grad = grad ? grad : wn_ones(node->ctx, WN_SCALAR);
    if (settings->rule.kind == WN_BINARY_CROSS_ENTROPY)
        grads[TARGETS] = wn_mul(kept[OUTPUTS], wn_div_scalar(grad, -(float)kept[OUTPUTS]->count));
    else
        grads[TARGETS] = wn_neg(grads[OUTPUTS]);
}

wni_loss_rule wni_loss_rule_of(const wn_loss_options *options)
{
    return (wni_loss_rule){options->kind, options->delta, options->label_smoothing,
                           wni_read(options->class_weights)};
}

static bool counts_accuracy(wn_loss_kind kind)
{
    return kind == WN_CROSS_ENTROPY || kind == WN_BINARY_CROSS_ENTROPY;
}

static wn_tensor *call_user(const wn_tensor *outputs, const wn_tensor *targets,
                            const wn_loss_options *options)
{
    wn_context *ctx = outputs->object.ctx;
    wni_caller caller = wni_callback_begin(ctx);
    wn_tensor *value = options->function(outputs, targets, options->user);
    wni_callback_end(ctx, caller);
    WNI_OPERANDS(ctx->call, outputs, targets); /* the function may have freed one */
    if (!value)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "the loss function returned NULL");
    else if (wni_accept(ctx, value, &wni_tensor_kind) &&
             wni_expect_dtype(value, WN_FLOAT32, "the loss") && value->count != 1)
        wni_fail(ctx, WN_ERROR_SHAPE, "the loss function returned shape %s; take its wn_mean",
                 wni_show(&value->shape).text);
    return wn_reshape(value, WN_SCALAR);
}

wn_tensor *wni_loss(const wn_tensor *outputs, const wn_tensor *targets,
                    const wn_loss_options *options, wni_buffer *accumulator, int64_t first_row)
{
    if (!outputs || !targets)
        return NULL;
    wn_context *ctx = outputs->object.ctx;
    wni_begin(ctx);
    int64_t rows = options->kind == WN_CROSS_ENTROPY ? targets->count : outputs->count;
    double weight = (double)rows;
    /* For a user's loss the kernel still checks labels, counts accuracy and accumulates. */
    wn_tensor *given = options->function ? call_user(outputs, targets, options) : NULL;
    if (ctx->status)
        return wni_end(ctx, NULL);
    if (given && !counts_accuracy(options->kind)) {
        outputs = targets = given;
        rows = 1;
    }
    bool taped = !given && (wni_is_taped(outputs) || wni_is_taped(targets));
    wn_tensor *derivatives = taped ? wni_empty(ctx, outputs->shape, WN_FLOAT32) : NULL;
    wn_tensor *results = wni_empty(ctx, WN_SHAPE(2), WN_FLOAT32);
    /* With class weights the mean's scale is known only once all rows are summed. */
    float derivative_scale = options->class_weights ? 1 : (float)wni_mean_scale(weight);
    wni_loss_rule rule = wni_loss_rule_of(options);
    launch(ctx,
           (wni_loss_args){rule, wni_read(outputs), wni_read(targets), rows, outputs->count / rows,
                           first_row, derivative_scale, wni_write(derivatives), wni_write(results),
                           .accumulator = wni_buffer_write(accumulator), .given = wni_read(given),
                           .given_weight = weight});
    if (given)
        return wni_end(ctx, given);
    const wn_tensor *weights = wn_detach(options->class_weights);
    wn_tensor *scale = weights ? wni_view(results, WN_SCALAR, 1) : NULL;
    loss_settings settings = {rule, weights ? weights->buffer->version : 0};
    wn_tensor *mean = wni_tape_record(wni_view(results, WN_SCALAR, 0), loss_rule,
                                      WN_TENSORS(outputs, targets, derivatives, scale, weights),
                                      &settings, sizeof settings);
    if (mean && mean->node) {
        mean->node->takes_null = true;
        wni_spare_last_input(mean->node);
    }
    return wni_end(ctx, mean);
}

static void check_classes(const wn_loss_options *o, const wn_shape *logits, const wn_tensor *labels)
{
    wn_context *ctx = labels->object.ctx;
    if (labels->dtype != WN_INT32)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "cross-entropy takes int32 class labels, not %s; wn_cast converts",
                 wni_dtype_name(labels->dtype));
    else if (logits->rank != 2 || labels->shape.rank != 1 || labels->count != logits->dims[0])
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "got logits %s and labels %s; cross-entropy takes [rows, classes] and [rows]",
                 wni_show(logits).text, wni_show(&labels->shape).text);
    else if (!(o->label_smoothing >= 0 && o->label_smoothing <= 1))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "label_smoothing is %g; give 0 to 1", o->label_smoothing);
    else if (o->class_weights && wni_accept(ctx, o->class_weights, &wni_tensor_kind) &&
             wni_expect_dtype(o->class_weights, WN_FLOAT32, "the class weights") &&
             o->class_weights->count != logits->dims[1])
        wni_fail(ctx, WN_ERROR_SHAPE, "got %" PRId64 " class weights for %" PRId64 " classes",
                 o->class_weights->count, logits->dims[1]);
}

static void check_numbers(const wn_loss_options *o, const wn_shape *outputs,
                          const wn_tensor *targets)
{
    wn_context *ctx = targets->object.ctx;
    if (!wni_expect_dtype(targets, WN_FLOAT32, "the targets of this loss"))
        return;
    if ((!o->function || counts_accuracy(o->kind)) && !wni_same_shape(outputs, &targets->shape))
        wni_fail(ctx, WN_ERROR_SHAPE,
                 "outputs %s and targets %s differ in shape, and a loss does not broadcast",
                 wni_show(outputs).text, wni_show(&targets->shape).text);
    else if (o->label_smoothing != 0 || o->class_weights)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "label_smoothing and class_weights apply only to WN_CROSS_ENTROPY");
    else if (!(o->delta > 0))
        wni_fail(ctx, WN_ERROR_ARGUMENT, "delta is %g; give a number above 0", o->delta);
}

bool wni_settle_loss(wn_loss_options *options, const wn_shape *outputs, const wn_tensor *targets)
{
    wn_context *ctx = targets->object.ctx;
    if (options->kind == WN_DEFAULT_LOSS)
        options->kind = targets->dtype == WN_FLOAT32 ? WN_MSE : WN_CROSS_ENTROPY;
    options->delta = options->delta != 0 ? options->delta : 1;
    if (options->delta != 1 && options->kind != WN_HUBER)
        wni_fail(ctx, WN_ERROR_ARGUMENT, "delta applies only to WN_HUBER");
    if (options->function && (options->label_smoothing != 0 || options->class_weights))
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "label_smoothing and class_weights do not apply to a function of your own");
    if (options->kind == WN_CROSS_ENTROPY)
        check_classes(options, outputs, targets);
    else if ((unsigned)options->kind <= WN_BINARY_CROSS_ENTROPY)
        check_numbers(options, outputs, targets);
    else
        wni_fail(ctx, WN_ERROR_ARGUMENT, "%d is no wn_loss_kind", (int)options->kind);
    if (!ctx->status && !wni_shape_count(ctx, outputs))
        wni_fail(ctx, WN_ERROR_SHAPE, "outputs of shape %s are empty, and have no mean loss",
                 wni_show(outputs).text);
    return !ctx->status;
}

static wn_tensor *loss(const char *call, const wn_tensor *outputs, const wn_tensor *targets,
                       wn_loss_options options)
{
    bool usable = WNI_OPERANDS(call, outputs, targets) &&
                  wni_expect_dtype(outputs, WN_FLOAT32, "the outputs") &&
                  wni_settle_loss(&options, &outputs->shape, targets);
    return usable ? wni_loss(outputs, targets, &options, NULL, 0) : NULL;
}

wn_tensor *wn_loss(const wn_tensor *outputs, const wn_tensor *targets,
                   const wn_loss_options *options)
{
    return loss(__func__, outputs, targets, options ? *options : (wn_loss_options){0});
}

wn_tensor *wn_mse(const wn_tensor *outputs, const wn_tensor *targets)
{
    return loss(__func__, outputs, targets, (wn_loss_options){.kind = WN_MSE});
}

wn_tensor *wn_huber(const wn_tensor *outputs, const wn_tensor *targets, float delta)
{
    wn_context *ctx = WNI_OPERANDS(__func__, outputs, targets);
    if (ctx && delta == 0) /* which only in a struct of options means the default */
        wni_fail(ctx, WN_ERROR_ARGUMENT, "delta is 0; give a number above 0");
    return loss(__func__, outputs, targets, (wn_loss_options){.kind = WN_HUBER, .delta = delta});
}

wn_tensor *wn_cross_entropy(const wn_tensor *logits, const wn_tensor *labels)
{
    return loss(__func__, logits, labels, (wn_loss_options){.kind = WN_CROSS_ENTROPY});
}

wn_tensor *wn_binary_cross_entropy(const wn_tensor *logits, const wn_tensor *targets)
{
    return loss(__func__, logits, targets, (wn_loss_options){.kind = WN_BINARY_CROSS_ENTROPY});
}
