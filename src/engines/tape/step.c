/* The step that defines training, and the two engines that run it: op by op, and as a recording. */
#include <stdlib.h>

#include "engines/ranks.h"
#include "engines/tape/step.h"
#include "tensor/tape.h"

enum { MANY = 16 }; /* steps in one graph: launching costs about as much as a small step */

/* Unless the user's loss also reads them, a dense layer's weights take part in one matmul. */
static void promise_single_use(const wni_training *t, bool promised)
{
    if (!t->options->loss.function && !wni_ranks_of(t->ctx))
        wni_promise_dense_weights(t->model, promised);
}

static void step(const wni_training *t, int64_t rows)
{
    wni_begin(t->ctx);
    wn_tensor *inputs, *targets;
    wni_gather_batch(t, rows, &inputs, &targets);
    promise_single_use(t, true);
    t->optimizer->mid_step = true;
    if (wni_ranks_of(t->ctx)) {
        wni_learn_shard(t, inputs, targets, rows);
    } else {
        wn_tensor *outputs = wni_run_layers(t->model, inputs, true);
        wn_backward(wni_loss(outputs, targets, &t->options->loss, t->accumulator, 0));
    }
    t->optimizer->mid_step = false;
    wn_step(t->optimizer);
    promise_single_use(t, false);
    wni_end(t->ctx, NULL);
}

/* The user may look at the gradients between epochs and after the run. Returns `count`. */
static int64_t clear_stored_gradients(const wni_training *t, int64_t first, int64_t count)
{
    int64_t next = first + count;
    if (next % wni_epoch_steps(&t->order) == 0 || next == t->options->max_steps)
        wn_zero_grad(wn_parameters(t->model));
    return count;
}

/* ---- Op by op ---- */

static void *start_eager(const wni_training *t)
{
    return t->ctx; /* it needs no state */
}

static int64_t queue_eager(const wni_training *t, void *state, int64_t first, int64_t count)
{
    (void)state, (void)count;
    step(t, wni_step_rows(&t->order, first));
    return clear_stored_gradients(t, first, 1);
}

static void end_eager(void *state)
{
    (void)state;
}

const wni_engine wni_eager_engine = {WN_EAGER, NULL, start_eager, queue_eager, end_eager};

/* ---- As a recording ---- */

typedef struct {
    wn_recording *one_step, *many_steps, *short_step; /* the last two may be NULL */
} recordings;

static wn_recording *record_step(const wni_training *t, int64_t rows)
{
    wn_record_begin(t->ctx);
    step(t, rows);
    return wni_adopt(wn_record_end(t->ctx));
}

static void *start_recorded(const wni_training *t)
{
    recordings *r = wni_calloc(t->ctx, 1, sizeof *r);
    if (!r)
        return NULL;
    int64_t batch = t->order.batch, rest = t->order.rows % batch;
    r->one_step = record_step(t, batch);
    r->short_step = rest ? record_step(t, rest) : NULL;
    if (t->order.rows / batch >= 4 * (int64_t)MANY && wni_on_gpu(t->ctx)) {
        wn_record_begin(t->ctx);
        for (int i = 0; i < MANY; i++)
            wn_replay(r->one_step);
        r->many_steps = wni_adopt(wn_record_end(t->ctx));
    }
    return r;
}

static int64_t queue_recorded(const wni_training *t, void *state, int64_t first, int64_t count)
{
    const recordings *r = state;
    bool many = r->many_steps && count >= MANY &&
                wni_step_rows(&t->order, first + MANY - 1) == t->order.batch;
    bool whole = wni_step_rows(&t->order, first) == t->order.batch;
    wn_replay(many ? r->many_steps : whole ? r->one_step : r->short_step);
    return clear_stored_gradients(t, first, many ? MANY : 1);
}

static void end_recorded(void *state)
{
    recordings *r = state;
    wni_drop(r->one_step);
    wni_drop(r->many_steps);
    wni_drop(r->short_step);
    free(r);
}

const wni_engine wni_recorded_engine = {WN_RECORDED, NULL, start_recorded, queue_recorded,
                                        end_recorded};
