/* The kernel that makes the steps in tiles. It has one block on each multiprocessor, all running at
 * once, and two teams of eight warps in a block. A team goes through its own tiles of each phase,
 * step after step, and meets the others only in the values that it waits for. */
#include "engines/persistent/loss.cuh"
#include "engines/persistent/update.cuh"

static __device__ __forceinline__ bool run(Worker &me, const Job &job)
{
    me.lane = read_lane();
    me.seat = &job.seat;
    Early early(me, job);
    int kind = uniform(job.kind);
    bool go_on = kind == WNI_BACKWARD  ? run_backward(me, job, early)
                 : kind == WNI_UPDATE  ? run_update(me, job, early)
                 : kind == WNI_FORWARD ? run_forward(me, job, early)
                 : kind == WNI_HEAD    ? run_head(me, job, early)
                                       : run_loss(me, job);
    __syncwarp();
    return go_on;
}

static __device__ __forceinline__ void work(const wni_fused_plan &plan, wni_state *state,
                                            Quad *shared)
{
    unsigned warp = uniform(threadIdx.x / WARP), team = warp / WNI_TEAM_WARPS;
    unsigned own = team * plan.team_words;
    auto small = [](unsigned n) { return static_cast<uint16_t>(n); };
    Seat seat = {small(team), small(warp % WNI_TEAM_WARPS), small(own),
                 small(own + plan.partial_words)};
    auto first_job = [&] {
        return reinterpret_cast<Job *>(shared + plan.jobs) +
               uniform(ready(threadIdx.x) / WARP) * plan.most_jobs;
    };
    if (!uniform(in_scratch<Progress>(plan, plan.progress)->to_do) ||
        !list_jobs(plan, seat, first_job()))
        return;
    Worker me = {plan, state, shared};
    auto move_all_parameters = [&](bool back) {
        const Job *job = first_job();
        do {
            me.seat = &job->seat;
            if (job->kind == WNI_UPDATE)
                move_parameters(me, *job, back);
        } while (uniform(job++->to_next) == 1);
    };

    move_all_parameters(false);
    for (const Job *job = first_job(); me.t < plan.steps && run(me, *job);) {
        int to_next = uniform(job->to_next);
        job += to_next;
        if (to_next < 1)
            me.next_step();
    }
    me.report_fault();
    move_all_parameters(true);
}

static __global__ void __launch_bounds__(WNI_TEAMS *TEAM, 1)
    make_steps(const __grid_constant__ wni_fused_plan plan, wni_state *state)
{
    extern __shared__ Quad shared[];
    if constexpr (FOR_HOPPER)
        work(plan, state, shared);
}

WNI_LAUNCHER(wni_fused_tiles_cuda)
{
    launch_resident(make_steps, WNI_TEAMS * TEAM, *static_cast<const wni_fused_plan *>(arguments),
                    machine);
}
