/* Checkpoints. One is a model's file, so wn_load reads it too. Its arrays named "training.*" and
 * the "training" object of its description hold all else that the next step depends on. */
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "data/preprocessing.h"
#include "model_files/saved.h"
#include "tensor/tape.h"
#include "train/run.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- The settings: what makes two runs the same run ---- */

uint64_t wni_checksum(uint64_t sum, const wn_tensor *t)
{
    if (!t)
        return sum;
    const size_t bytes = wni_bytes(t), most = 1 << 22;
    Bytef *chunk = wni_calloc(t->object.ctx, most, 1);
    for (size_t done = 0; chunk && done < bytes; done += most) {
        size_t size = bytes - done < most ? bytes - done : most;
        if (!wni_download(t->object.ctx, chunk, (const char *)wni_read(t) + done, size))
            sum = crc32(sum, chunk, (uInt)size);
    }
    free(chunk);
    return sum;
}

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* The place in the model of each of the optimizer's parameters, or -1 if it is frozen. */
static json_t *trained_parameters(const wni_run *run)
{
    json_t *places = json_array();
    for (int i = 0; i < run->optimizer->count; i++) {
        bool frozen = run->optimizer->tracked[i].parameter->node->frozen;
        if (json_array_append_new(places, json_integer(frozen ? -1 : run->places[i])))
            wni_fail(run->ctx, WN_ERROR_MEMORY, "out of host memory for the checkpoint");
    }
    return places;
}

static json_t *settings_of(const wni_run *run, float lr)
{
    const wn_fit_options *o = &run->options;
    const wni_update_rule *rule = &run->optimizer->rule;
    uLong data = wni_checksum(wni_checksum(0, run->data->inputs), run->data->targets);
    data = wni_checksum(data, run->data->subset);
    uint64_t seed = 0;
    wni_download(run->ctx, &seed, &run->ctx->device->machine.state->seed, sizeof seed);
    const struct {
        const char *name;
        json_t *value;
    } settings[] = {
        {"layers", wni_layers_to_json(run->model)},
        {"seed", json_integer((json_int_t)seed)},
        {"rows", json_integer(run->data->rows)},
        {"data_checksum", json_integer((json_int_t)data)},
        {"batch", json_integer(o->batch)},
        {"in_order", json_boolean(o->in_order)},
        {"shift", number(o->augment.shift)},
        {"rotation", number(o->augment.rotation)},
        {"stretch", number(o->augment.stretch)},
        {"shear", number(o->augment.shear)},
        {"elastic", number(o->augment.elastic)},
        {"spacing", number(o->augment.spacing)},
        {"optimizer", json_string(rule->adamw ? "adamw" : "sgd")},
        {"trained_parameters", trained_parameters(run)},
        {"lr", number(lr)},
        {rule->adamw ? "beta1" : "momentum", number(rule->beta1)},
        {"nesterov", json_boolean(rule->nesterov)},
        {"beta2", number(rule->beta2)},
        {"epsilon", number(rule->epsilon)},
        {"weight_decay", number(rule->weight_decay)},
        {"clip_norm", number(run->optimizer->clip_norm)},
        {"early_stopping", json_boolean(o->patience)},
        {"schedule", json_integer(o->schedule)},
        {"epochs", json_integer(o->schedule == WN_COSINE ? o->epochs : 0)},
        {"warmup_steps", json_integer(o->warmup_steps)},
        {"decay_epochs", json_integer(o->decay_epochs)},
        {"decay", number(o->decay)},
        {"loss", json_integer(o->loss.kind)},
        {"own_loss", json_boolean(o->loss.function)},
        {"delta", number(o->loss.delta)},
        {"label_smoothing", number(o->loss.label_smoothing)},
        {"class_weights", json_integer((json_int_t)wni_checksum(0, o->loss.class_weights))},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT(settings); i++)
        if (json_object_set_new(object, settings[i].name, settings[i].value))
            wni_fail(run->ctx, WN_ERROR_MEMORY, "out of host memory for the checkpoint");
    return object;
}

/* A setting that the file lacks is newer than the file, and was then zero. */
static void expect_same_settings(const wni_run *run, json_t *training, const char *exempt)
{
    json_t *settings = run->checkpoint.settings;
    for (void *i = json_object_iter(settings); i; i = json_object_iter_next(settings, i)) {
        const char *name = json_object_iter_key(i);
        json_t *now = json_object_iter_value(i);
        json_t *then = json_object_get(json_object_get(training, "settings"), name);
        if (strcmp(name, exempt) == 0)
            continue;
        if (then ? json_equal(now, then)
                 : json_is_false(now) || (json_is_number(now) && json_number_value(now) == 0))
            continue;
        /* What a callback can change, such as the rate, may also be as it was at the stop. */
        if (then && json_equal(now, json_object_get(training, name))) {
            json_object_iter_set(settings, i, then);
            continue;
        }
        size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(7);
        char *was = json_dumps(then, flags), *is = json_dumps(now, flags);
        wni_fail(run->ctx, WN_ERROR_ARGUMENT,
                 "%s is the checkpoint of another run: %s was %.250s and is now %.250s; go back to "
                 "that, or to start afresh remove the file or name another",
                 run->options.checkpoint, name, was ? was : "unset", is ? is : "another");
        free(was);
        free(is);
    }
}

/* Laxer than wni_preprocessing_same, since the checksum covers how gaps are filled. */
static bool same_columns(const wni_columns *now, const wni_columns *then)
{
    bool same = now->count == then->count;
    for (int64_t i = 0; same && i < now->count; i++) {
        const wni_column *x = &now->items[i], *y = &then->items[i];
        same = strcmp(x->name, y->name) == 0 && x->category_count == y->category_count &&
               (x->category_count || x->scale == WNI_MUTED_SCALE ||
                (x->offset == y->offset && x->scale == y->scale));
        for (int64_t k = 0; same && k < x->category_count; k++)
            same = strcmp(x->categories[k], y->categories[k]) == 0;
    }
    return same;
}

static bool mutes_a_column(const wni_columns *columns)
{
    bool mutes = false;
    for (int64_t i = 0; i < columns->count; i++)
        mutes |= columns->items[i].scale == WNI_MUTED_SCALE;
    return mutes;
}

static void expect_same_run(const wni_run *run, const wni_saved *saved, json_t *training)
{
    const char *path = run->options.checkpoint;
    json_t *json = json_object_get(saved->description, "preprocessing");
    const wni_preprocessing *now = run->data->preprocessing;
    wni_preprocessing *then =
        json && now ? wni_preprocessing_from_json(run->ctx, json, path) : NULL;
    /* Release 0.1.0, whose files lack this count, muted no column. Its checksum is then of other
     * features, and the remaining columns' means and deviations must vouch for the table. */
    bool oldest = !json_object_get(training, "best_arrays");
    bool muted = then && oldest && mutes_a_column(&now->inputs);
    expect_same_settings(run, training, muted ? "data_checksum" : "");
    /* Standardised rows can be the same where the files' units or names are not. */
    if (then &&
        !(same_columns(&now->inputs, &then->inputs) && same_columns(&now->targets, &then->targets)))
        wni_fail(run->ctx, WN_ERROR_ARGUMENT,
                 "%s is the checkpoint of another run: its data had other columns, scaling or "
                 "classes; go back to that, or to start afresh remove the file or name another",
                 path);
    wni_preprocessing_release(then);
}

/* ---- The position: the numbers that change as a run goes on ---- */

typedef struct {
    int64_t step, optimizer_steps, order_key, counter;
    double lr;
    wni_accumulator accumulator;
    wn_epoch last;
    wni_best best;
} position;

/* Copies every number to the object, or from it. False if one is missing. */
static bool exchange(position *p, json_t *object, bool write)
{
    double last_lr = p->last.lr;
    const struct {
        const char *name;
        int64_t *count;
        double *real;
    } fields[] = {
        {"step", .count = &p->step},
        {"optimizer_steps", .count = &p->optimizer_steps},
        {"order_key", .count = &p->order_key},
        {"random_counter", .count = &p->counter},
        {"lr", .real = &p->lr},
        {"sum_loss", .real = &p->accumulator.loss},
        {"sum_weight", .real = &p->accumulator.weight},
        {"sum_right", .real = &p->accumulator.right},
        {"epoch", .count = &p->last.number},
        {"epoch_lr", .real = &last_lr},
        {"loss", .real = &p->last.training.loss},
        {"accuracy", .real = &p->last.training.accuracy},
        {"validation_loss", .real = &p->last.validation.loss},
        {"validation_accuracy", .real = &p->last.validation.accuracy},
        {"best_epoch", .count = &p->best.epoch},
        {"best_loss", .real = &p->best.loss},
    };
    bool whole = true;
    for (size_t i = 0; i < COUNT(fields); i++) {
        int64_t *count = fields[i].count;
        double *real = fields[i].real;
        json_t *value = json_object_get(object, fields[i].name);
        if (write) {
            value = count ? json_integer(*count) : number(*real);
            whole &= json_object_set_new(object, fields[i].name, value) == 0;
        } else if (count) {
            *count = json_is_integer(value) ? json_integer_value(value) : -1;
            whole &= *count >= 0;
        } else {
            *real = json_is_number(value) ? json_number_value(value) : NAN;
            whole &= value != NULL;
        }
    }
    p->last.lr = (float)last_lr;
    return whole;
}

/* ---- The arrays besides the parameters ---- */

/* Array number `index`, or NULL if the run has none in that place. */
static wn_tensor *state_array(const wni_run *run, int index, wni_name *name)
{
    int best = index - 3 * run->optimizer->count;
    if (best >= 0) {
        snprintf(name->text, sizeof name->text, "training.%d.best", best);
        return run->best.kept[best].copy;
    }
    static const char *const roles[] = {"moment1", "moment2", "value"};
    int i = index / 3, role = index % 3;
    const wni_tracked *tracked = &run->optimizer->tracked[i];
    snprintf(name->text, sizeof name->text, "training.%d.%s", i, roles[role]);
    if (role < 2)
        return tracked->moments[role];
    return run->places[i] < 0 ? tracked->parameter : NULL; /* one of the user's loss */
}

static int state_arrays(const wni_run *run)
{
    return 3 * run->optimizer->count + run->best.count;
}

/* ---- Writing and resuming ---- */

void wni_checkpoint_write(wni_run *run, const wn_epoch *last, bool at_end)
{
    wn_context *ctx = run->ctx;
    wni_checkpoint *c = &run->checkpoint;
    if (!c->settings || ctx->status || c->step == run->step ||
        (!at_end && wni_seconds() - c->time < run->options.checkpoint_seconds))
        return;
    json_t *training = json_pack("{sO so si}", "settings", c->settings, "trained_parameters",
                                 trained_parameters(run), "best_arrays", run->best.count);
    wni_parcel parcel = {0};
    wni_pack_parameters(run->model, &parcel);
    wni_name name;
    for (int i = 0; i < state_arrays(run); i++)
        if (state_array(run, i, &name))
            wni_parcel_add(&parcel, state_array(run, i, &name), name.text);

    position p = {
        .step = run->step, .order_key = (int64_t)run->order.key, .last = *last, .best = run->best};
    wni_clock clock = {0};
    wni_download(ctx, &clock, wni_buffer_read(run->optimizer->clock), sizeof clock);
    wni_download(ctx, &p.accumulator, wni_buffer_read(run->accumulator), sizeof p.accumulator);
    wni_download(ctx, &p.counter, &ctx->device->machine.state->counter, sizeof p.counter);
    p.optimizer_steps = clock.steps;
    p.lr = clock.lr;
    if (!exchange(&p, training, true))
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for the checkpoint");
    wni_write_model(run->model, &parcel, training, run->options.checkpoint);
    json_decref(training);
    wni_parcel_free(&parcel);
    c->step = run->step;
    c->time = wni_seconds();
}

/* Everything is read and checked before anything is overwritten. */
static void resume(wni_run *run, const wni_saved *saved, wni_clock clock, wn_epoch *last)
{
    wn_context *ctx = run->ctx;
    const char *path = run->options.checkpoint;
    json_t *training = json_object_get(saved->description, "training");
    json_t *trained = json_object_get(training, "trained_parameters");
    position p = {0};
    if (!training)
        wni_fail(ctx, WN_ERROR_FORMAT,
                 "%s is not a checkpoint, and is left as it is; to train a saved model further, "
                 "load it and name another file for the checkpoint",
                 path);
    else if (!exchange(&p, training, false) || p.optimizer_steps > INT64_MAX / 2 ||
             p.step > p.optimizer_steps || !(p.lr >= 0 && isfinite((float)p.lr)))
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: the position in the run is damaged", path);
    expect_same_run(run, saved, training);
    if (json_array_size(trained) != (size_t)run->optimizer->count)
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: the list of trained parameters is damaged", path);

    wn_tensor **read = wni_calloc(ctx, (size_t)state_arrays(run), sizeof *read);
    wni_name name;
    /* A file that does not count its best arrays has only the model's. */
    json_t *counted = json_object_get(training, "best_arrays");
    int64_t best_arrays = counted ? json_integer_value(counted) : run->model->parameter_count;
    best_arrays = p.best.epoch ? wni_min(best_arrays, run->best.count) : 0;
    if (p.best.epoch && best_arrays < wni_min(run->model->parameter_count, run->best.count))
        wni_fail(ctx, WN_ERROR_FORMAT, "%s: the count of the best epoch's arrays is damaged", path);
    for (int i = 0; read && i < state_arrays(run) - run->best.count + best_arrays; i++) {
        const wn_tensor *t = state_array(run, i, &name);
        read[i] = t ? wni_saved_tensor(ctx, saved, name.text, t->shape) : NULL;
    }
    wni_saved_restore(run->model, saved);
    /* The model must read a table as the run's rows were read, and the file's way can differ in
     * what leaves the numbers alone, such as units. A lost column stays until a step is made. */
    if (!ctx->status &&
        !wni_preprocessing_lost(run->model->preprocessing, run->data->preprocessing))
        wni_preprocessing_share(run->model, run->data->preprocessing);
    for (int i = 0; read && i < state_arrays(run); i++)
        if (read[i])
            wn_assign(state_array(run, i, &name), read[i]);
    free(read);
    for (int64_t i = wni_max(best_arrays, 0); i < run->best.count; i++)
        wn_assign(run->best.kept[i].copy, run->best.kept[i].live);
    for (int i = 0; i < run->optimizer->count; i++)
        if (run->places[i] >= 0)
            wn_set_frozen(WN_TENSORS(run->optimizer->tracked[i].parameter),
                          json_integer_value(json_array_get(trained, (size_t)i)) < 0);
    clock.steps = p.optimizer_steps;
    clock.lr = (float)p.lr;
    wni_upload(ctx, wni_buffer_write(run->optimizer->clock), &clock, sizeof clock);
    wni_upload(ctx, wni_buffer_write(run->accumulator), &p.accumulator, sizeof p.accumulator);
    if (wni_upload(ctx, &ctx->device->machine.state->counter, &p.counter, sizeof p.counter))
        return;
    run->order.key = (uint64_t)p.order_key;
    run->checkpoint.step = run->step = p.step;
    if (run->best.kept) {
        run->best.epoch = p.best.epoch;
        run->best.loss = p.best.loss;
    }
    *last = p.last;
    wni_tell(ctx, "resuming from %s after step %" PRId64, path, p.step);
}

void wni_checkpoint_open(wni_run *run, wn_epoch *last)
{
    wn_context *ctx = run->ctx;
    const char *path = run->options.checkpoint;
    wni_clock clock = {0};
    if (!path || wni_download(ctx, &clock, wni_buffer_read(run->optimizer->clock), sizeof clock))
        return;
    run->checkpoint = (wni_checkpoint){settings_of(run, clock.lr), 0, wni_seconds()};

    wni_io_error error = {0};
    wni_writer trial; /* a path that cannot be written fails now, not hours into the run */
    if (!ctx->muted && wni_writer_open(&trial, path, &error))
        wni_writer_discard(&trial);
    if (!wni_relay(ctx, &error) || access(path, F_OK) != 0)
        return;
    wni_begin(ctx);
    wni_saved saved;
    if (wni_saved_open(ctx, &saved, path))
        resume(run, &saved, clock, last);
    wni_saved_close(&saved);
    wni_end(ctx, NULL);
}

void wni_checkpoint_go_on(wni_run *run)
{
    const wni_column *lost =
        wni_preprocessing_lost(run->model->preprocessing, run->data->preprocessing);
    if (!lost)
        return;
    wni_tell(run->ctx, "%s is from warpnet 0.1; from here on, column %.100s reads as 0",
             run->options.checkpoint, lost->name);
    wni_preprocessing_share(run->model, run->data->preprocessing);
    /* Losses with that column are no measure for those without, so patience starts anew. */
    run->best.epoch = 0;
    wni_keep_if_best(&run->best, &(wn_epoch){.number = run->step / wni_epoch_steps(&run->order),
                                             .validation.loss = DBL_MAX});
}

void wni_checkpoint_close(wni_run *run)
{
    json_decref(run->checkpoint.settings);
}
