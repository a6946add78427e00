/* wn_fit_many under MPI. The runs are independent, so the ranks exchange nothing until the end. */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "train/many.h"

static bool is_mine(const wni_many *many, int64_t run)
{
    const wni_ranks *ranks = wni_ranks_of(many->ctx);
    return !ranks || run % ranks->count == ranks->rank;
}

/* A buffer with a place for every run's state, which each rank fills in for its own runs. */
typedef struct {
    enum { MEASURE, PACK, UNPACK } action;
    char *bytes;
    size_t used;
} transfer;

static void move_host(transfer *p, bool mine, void *data, size_t size)
{
    if (size && mine && p->action == PACK)
        memcpy(p->bytes + p->used, data, size);
    if (size && !mine && p->action == UNPACK)
        memcpy(data, p->bytes + p->used, size);
    p->used += size;
}

static void move_device(transfer *p, bool mine, wni_buffer *buffer, size_t offset, size_t size)
{
    if (mine && p->action == PACK)
        wni_download(buffer->ctx, p->bytes + p->used,
                     (const char *)wni_buffer_read(buffer) + offset, size);
    if (!mine && p->action == UNPACK)
        wni_upload(buffer->ctx, (char *)wni_buffer_write(buffer) + offset, p->bytes + p->used,
                   size);
    p->used += size;
}

static void move_result(transfer *p, bool mine, wn_run *run)
{
    move_host(p, mine, &run->result, sizeof run->result);
    if (!mine && p->action == UNPACK) /* the text stayed with the other process */
        run->result.why_not_fused = run->result.engine == WN_FUSED ? "" : "another rank knows why";
}

/* A run starts at epoch 1, so its result tells how long its history is. */
static void move_state(transfer *p, bool mine, wn_run *run)
{
    wn_model *model = run->model;
    int64_t epochs = run->result.last.number;
    while (p->action == UNPACK && model->history_count < epochs) {
        if (!wni_reserve(model->object.ctx, &model->history, model->history_count,
                         sizeof(wn_epoch)))
            return;
        model->history_count++;
    }
    move_host(p, mine, model->history, (size_t)epochs * sizeof(wn_epoch));
    move_device(p, mine, run->optimizer->clock, 0, sizeof(wni_clock));
    for (int i = 0; i < run->optimizer->count; i++) {
        const wni_tracked *tracked = &run->optimizer->tracked[i];
        const wn_tensor *arrays[] = {tracked->parameter, tracked->moments[0], tracked->moments[1]};
        for (int a = 0; a < 3 && arrays[a]; a++)
            move_device(p, mine, arrays[a]->buffer, arrays[a]->offset, wni_bytes(arrays[a]));
    }
}

typedef void mover(transfer *p, bool mine, wn_run *run);

static size_t move_all(const wni_many *many, mover *move, transfer p)
{
    for (int64_t i = 0; i < many->count && !many->ctx->status; i++)
        move(&p, is_mine(many, i), &many->runs[i]);
    return p.used;
}

static void gather(const wni_many *many, mover *move)
{
    size_t size = move_all(many, move, (transfer){MEASURE, NULL, 0});
    char *bytes = wni_calloc(many->ctx, size, 1);
    if (!bytes)
        return;
    move_all(many, move, (transfer){PACK, bytes, 0});
    wni_ranks_of(many->ctx)->combine(many->ctx, bytes, size);
    move_all(many, move, (transfer){UNPACK, bytes, 0});
    free(bytes);
}

void wni_deal_runs(const wni_many *many)
{
    uint64_t digest = 0;
    for (int64_t i = 0; i < many->count; i++) {
        many->waiting[i] = is_mine(many, i);
        const wn_fit_options *o = &many->settled[i];
        transfer state = {MEASURE, NULL, 0};
        move_state(&state, false, &many->runs[i]);
        const int64_t facts[] = {(int64_t)state.used, many->runs[i].data->rows, (int64_t)o->seed,
                                 o->epochs, o->batch};
        digest = crc32(digest, (const Bytef *)facts, sizeof facts);
    }
    wni_sync_ranks(many->ctx, "the start of wn_fit_many", digest, NULL);
}

void wni_gather_runs(const wni_many *many)
{
    if (!wni_ranks_of(many->ctx))
        return;
    gather(many, move_result);
    gather(many, move_state);
}
