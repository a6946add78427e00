/* A persistent kernel that makes many training steps of a dense network. A small network's step is
 * a few microseconds of arithmetic, and a kernel launch or a grid barrier costs about one, so this
 * kernel has neither between its matmuls. It runs as a dataflow graph.
 *
 * Each multiprocessor has one block, of two warp groups. The host has cut every op of a step into
 * macrotiles and given each to a warp group for good (plan.h defines these words). A warp group
 * goes round its own macrotiles, once a step, and for each of them it
 *
 *  1. prefetches operand B into shared memory                                       operands.cuh
 *  2. polls global memory until other warp groups have published operand A          exchange.cuh
 *  3. multiplies, with K split among its warps                                      matmul.cuh
 *  4. adds up the splits, applies the op's epilogue and publishes the result        *_job*.cuh
 *
 * The polling is all that synchronises warp groups with each other. */
#include "engines/persistent/layer_jobs.cuh"
#include "engines/persistent/loss_jobs.cuh"
#include "engines/persistent/update_job.cuh"

static __device__ __forceinline__ bool run_job(ThreadContext &me, const Job &job)
{
    me.lane = read_lane();
    me.context = &job.context;
    Prefetcher b(me, job);
    int kind = warp_uniform(job.kind);
    bool go_on = kind == WNI_BACKWARD_OP  ? run_backward(me, job, b)
                 : kind == WNI_UPDATE_OP  ? run_update(me, job, b)
                 : kind == WNI_FORWARD_OP ? run_forward(me, job, b)
                 : kind == WNI_HEAD_OP    ? run_head(me, job, b)
                                          : run_loss(me, job);
    __syncwarp();
    return go_on;
}

static __device__ __forceinline__ void run_steps(const wni_persistent_plan &plan, wni_state *state,
                                                 float4 *shared)
{
    auto first_job = [&] { /* computed anew at each use, to hold no register */
                           unsigned warp = warp_uniform(precomputed(threadIdx.x) / WARP);
                           const wni_group_memory &memory = plan.groups[warp / WNI_GROUP_WARPS];
                           return reinterpret_cast<Job *>(shared + memory.jobs) +
                                  warp % WNI_GROUP_WARPS * memory.max_jobs;
    };
    if (!warp_uniform(in_scratch<Progress>(plan, plan.progress)->to_do) ||
        !list_jobs(plan, warp_uniform(threadIdx.x / WARP), first_job()))
        return;
    ThreadContext me = {plan, state, shared};
    auto move_all_masters = [&](bool to_tensors) {
        const Job *job = first_job();
        do {
            me.context = &job->context;
            if (job->kind == WNI_UPDATE_OP && !job->more_chunks)
                move_master(me, *job, to_tensors);
        } while (warp_uniform(job++->to_next) == 1);
    };

    move_all_masters(false);
    for (const Job *job = first_job(); me.t < plan.steps && run_job(me, *job);) {
        int to_next = warp_uniform(job->to_next);
        job += to_next;
        if (to_next < 1)
            me.next_step();
    }
    me.report_fault();
    move_all_masters(true);
}

static __global__ void __launch_bounds__(WNI_GROUPS *GROUP_THREADS, 1)
    train_in_tiles(const __grid_constant__ wni_persistent_plan plan, wni_state *state)
{
    extern __shared__ float4 shared[];
    if constexpr (COMPILED_WITH_MMA)
        run_steps(plan, state, shared);
    else
        __trap();
}

WNI_LAUNCHER(wni_persistent_tiles_cuda)
{
    launch_persistent(train_in_tiles, WNI_GROUPS * GROUP_THREADS,
                      *static_cast<const wni_persistent_plan *>(arguments), machine);
}
