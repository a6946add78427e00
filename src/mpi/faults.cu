/* Under NCCL the hosts do not wait at each step, so the GPUs pass on a report of bad data among
 * themselves, and all halt before the same update. One thread does each half. */
#include "mpi/faults.h"
#include "runtime/kernel.cuh"

static __global__ void offer_fault(wni_fault *mine, const wni_state *state)
{
    *mine = state->halted ? *state->report : wni_fault{};
}

static __global__ void adopt_fault(const wni_fault *all, int count, wni_state *state)
{
    for (const wni_fault *f = all; f < all + count; f++)
        if (f->kind)
            wni_raise(state, static_cast<wni_fault_kind>(f->kind), f->position, f->value, f->limit);
}

WNI_LAUNCHER(wni_offer_fault_cuda)
{
    auto &a = *static_cast<const wni_faults *>(arguments);
    offer_fault<<<1, 1, 0, stream_of(machine)>>>(a.all + a.rank, machine->state);
}

WNI_LAUNCHER(wni_adopt_fault_cuda)
{
    auto &a = *static_cast<const wni_faults *>(arguments);
    adopt_fault<<<1, 1, 0, stream_of(machine)>>>(a.all, a.count, machine->state);
}
