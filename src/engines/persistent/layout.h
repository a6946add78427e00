/* The parts of wni_persistent_lay_out. Every choice follows from the shapes and the size of the
 * GPU, never from timing, so on one card a seed gives one result. */
#ifndef WNI_PERSISTENT_LAYOUT_H
#define WNI_PERSISTENT_LAYOUT_H

#include "engines/persistent/plan.h"

enum { WNI_WARP_LANES = 32, WNI_MAX_WIDE = 4 /* tiles across a macrotile */ };

/* Appends this many float4s to the scratch memory, and returns their offset. */
uint32_t wni_reserve_scratch(wni_persistent_plan *plan, int64_t size);
/* Call it once the layers' matrices are reserved. It reserves their second buffer, and then the
 * arrays that have an entry for each step. */
void wni_reserve_steps(wni_persistent_plan *plan);

/* These return false if the task does not suit their kernel, on a GPU that gives a block
 * `shared_limit` float4s of shared memory. */
bool wni_lay_out_shards(wni_persistent_plan *plan, uint32_t shared_limit);
bool wni_lay_out_tiles(wni_persistent_plan *plan, uint32_t shared_limit);

/* Lists the ops of a step for tiles.cu, cut so that each warp group's fit a work area of at most
 * its limit. Returns false if one cannot. */
bool wni_list_ops(wni_persistent_plan *plan, const uint32_t area_limits[WNI_GROUPS]);
/* The smallest work area that an op can run in. */
uint32_t wni_area_for(const wni_persistent_op *op);

static inline bool wni_group_has(const wni_persistent_op *op, int blocks, int group)
{
    return group == op->group || op->macrotiles > blocks;
}

#endif
