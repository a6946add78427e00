/* Host memory for handles. A freed slot waits in a long queue before it is used again, so a stale
 * handle points at an ended object and not at a new one. */
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

enum { QUARANTINE = 16384, SLAB_SLOTS = 256 };

struct wni_slot {
    _Alignas(16) char bytes[WNI_SLOT_BYTES];
    wni_slot *next_free;
};

struct wni_slab {
    wni_slab *next;
    int used;
    wni_slot slots[SLAB_SLOTS];
};

void *wni_slot_new(wn_context *ctx)
{
    if (ctx->free_slots > QUARANTINE) {
        wni_slot *slot = ctx->first_free;
        ctx->first_free = slot->next_free;
        ctx->free_slots--;
        return memset(slot, 0, sizeof *slot);
    }
    if (!ctx->slabs || ctx->slabs->used == SLAB_SLOTS) {
        wni_slab *slab = wni_calloc(ctx, 1, sizeof *slab);
        if (!slab)
            return NULL;
        slab->next = ctx->slabs;
        ctx->slabs = slab;
    }
    return &ctx->slabs->slots[ctx->slabs->used++];
}

void wni_slot_free(wn_context *ctx, void *slot)
{
    if (ctx->free_slots++)
        ctx->last_free->next_free = slot;
    else
        ctx->first_free = slot;
    ctx->last_free = slot;
}

void wni_slots_close(wn_context *ctx)
{
    while (ctx->slabs) {
        wni_slab *slab = ctx->slabs;
        ctx->slabs = slab->next;
        free(slab);
    }
}
