/* The parts of wni_fused_lay_out. Every choice follows from the shapes and the number of
 * multiprocessors, never from timing, so a seed gives one result. */
#ifndef WNI_LAYOUT_H
#define WNI_LAYOUT_H

#include "engines/persistent/plan.h"

enum { WNI_WARP_LANES = 32 };

/* Returns the start of this many more words of the scratch memory. */
uint32_t wni_fused_take(wni_fused_plan *plan, int64_t words);
/* Takes the second copy of all that has been taken, and then what is staged. */
void wni_fused_lay_out_the_rest(wni_fused_plan *plan);

/* These return false if the task does not suit them. */
bool wni_fused_lay_out_slices(wni_fused_plan *plan);
bool wni_fused_lay_out_tiles(wni_fused_plan *plan);

#endif
