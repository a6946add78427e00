/* warpnet: trains small neural networks from C, on the GPU or the CPU.
 *
 * These headers are the reference. Three rules hold in all of them, and docs/api.md has the rest:
 * an error sticks to its context, a scope owns each object, and an option that is zero, like a NULL
 * pointer to options, stands for the default. */
#ifndef WARPNET_H
#define WARPNET_H

#include "warpnet/augment.h"
#include "warpnet/autograd.h"
#include "warpnet/context.h"
#include "warpnet/conv.h"
#include "warpnet/dataset.h"
#include "warpnet/elementwise.h"
#include "warpnet/extend.h"
#include "warpnet/features.h"
#include "warpnet/files.h"
#include "warpnet/fit.h"
#include "warpnet/gradcheck.h"
#include "warpnet/host.h"
#include "warpnet/images.h"
#include "warpnet/loss.h"
#include "warpnet/many.h"
#include "warpnet/matmul.h"
#include "warpnet/metrics.h"
#include "warpnet/model.h"
#include "warpnet/optimizer.h"
#include "warpnet/random.h"
#include "warpnet/rearrange.h"
#include "warpnet/recording.h"
#include "warpnet/reduce.h"
#include "warpnet/search.h"
#include "warpnet/tables.h"
#include "warpnet/tensor.h"

#endif
