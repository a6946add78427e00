/* The kernel that makes the steps. It has one block on each multiprocessor, all running at once,
 * and two teams of eight warps in a block. A team goes through its own tiles of each phase, step
 * after step, and meets the others only in the values that it waits for. */
#include "fused/loss.cuh"
#include "fused/update.cuh"

static __device__ __forceinline__ bool run(Worker &me, const Job &job)
{
    int kind = uniform(job.kind);
    bool go_on = kind == WNI_BACKWARD  ? run_backward(me, job)
                 : kind == WNI_UPDATE  ? run_update(me, job)
                 : kind == WNI_FORWARD ? run_forward(me, job)
                 : kind == WNI_HEAD    ? run_head(me, job)
                                       : run_loss(me, job);
    __syncwarp();
    return go_on;
}

static __global__ void __launch_bounds__(WNI_TEAMS *TEAM, 1)
    make_steps(const __grid_constant__ wni_fused_plan plan, wni_state *state)
{
    extern __shared__ Quad shared[];
    /* From a shuffle, the compiler knows what a warp's lanes have in common, and it keeps what it
     * would otherwise read from a slow special register again and again. */
    unsigned warp = uniform(threadIdx.x / WARP), team = warp / WNI_TEAM_WARPS;
    unsigned lane = __shfl_xor_sync(ALL_LANES, threadIdx.x % WARP, 0), own = team * plan.team_words;
    Worker me = {plan, state,  team, warp % WNI_TEAM_WARPS,
                 lane, shared, own,  own + plan.partial_words};
    Job *jobs = reinterpret_cast<Job *>(shared + plan.jobs) + warp * plan.most_jobs;
    int count = uniform(list_jobs(me, jobs)),
        steps = in_scratch<Progress>(plan, plan.progress)->to_do;
    auto move_all_parameters = [&](bool back) {
        for (int i = 0; i < count; i++)
            if (jobs[i].kind == WNI_UPDATE)
                move_parameters(me, jobs[i], back);
    };

    move_all_parameters(false);
    for (int i = 0; count && me.t < steps && run(me, jobs[i]);)
        if (++i == count)
            i = 0, me.next_step();
    if (me.diverged)
        in_scratch<Progress>(plan, plan.progress)->done = me.t;
    if (count && me.t < steps) /* the first report stands, and it is what stopped the others */
        wni_raise(state, me.diverged ? WNI_FAULT_LOSS : WNI_FAULT_STALL, 0, 0, 0);
    move_all_parameters(true);
}

WNI_LAUNCHER(wni_fused_steps_cuda)
{
    auto &plan = *static_cast<const wni_fused_plan *>(arguments);
    void *parameters[] = {const_cast<void *>(arguments), const_cast<wni_state **>(&machine->state)};
    cudaFuncSetAttribute(make_steps, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         WNI_SHARED_WORDS * sizeof(Quad));
    /* A cooperative launch starts all blocks together, or fails. */
    cudaLaunchCooperativeKernel(make_steps, plan.blocks, WNI_TEAMS * TEAM, parameters,
                                plan.shared_words * sizeof(Quad), stream_of(machine));
}
