/* The parts of wni_persistent_lay_out. Every choice follows from the shapes and the size of the
 * GPU, never from timing, so on one card a seed gives one result. */
#ifndef WNI_PERSISTENT_LAYOUT_H
#define WNI_PERSISTENT_LAYOUT_H

#include "engines/persistent/plan.h"

enum { WNI_WARP_LANES = 32 };

/* Appends this many float4s to the scratch memory, and returns their offset. */
uint32_t wni_reserve_scratch(wni_persistent_plan *plan, int64_t size);
/* Call it once the layers' matrices are reserved. It reserves their second buffer, and then the
 * arrays that have an entry for each step. */
void wni_reserve_steps(wni_persistent_plan *plan);

/* These return false if the task does not suit their kernel. */
bool wni_lay_out_shards(wni_persistent_plan *plan);
bool wni_lay_out_tiles(wni_persistent_plan *plan);

#endif
