/* A thread block trains a model that lies wholly in its shared memory, and makes thousands of steps
 * in one launch. Only barriers within the block separate the phases of a step (phases.h):
 *
 *     forward, layer by layer -> loss -> backward, layer by layer -> all gradients, and the update
 *
 * A block takes a chunk of up to 128 rows at a time, and fetches the next one meanwhile. For each
 * chunk, every warp goes once through its list of jobs (block_jobs.cuh). Gradients are summed over
 * the chunks of a batch, and applied with the last.
 *
 * A grid of such blocks trains a model each. Or several blocks take turns at the chunks of a batch,
 * each with a copy of the weights, and all-reduce their gradients (block_exchange.cuh). */
#include "engines/onchip/block_exchange.cuh"
#include "engines/onchip/block_gradients.cuh"
#include "engines/onchip/block_layers.cuh"
#include "engines/onchip/block_loss.cuh"

extern __shared__ __align__(16) float shared_floats[];

/* What the warps share besides their matrices and lists. */
struct block_state {
    row_source rows;
    slice updated;
    int block;      /* among those that share the batch */
    unsigned phase; /* of the all-reduce, before the launch */
    int stop;       /* a loss was not finite */
};

static_assert(sizeof(block_state) == WNI_BLOCK_STATE_FLOATS * sizeof(float));

/* PLAIN and AT_ONCE are those of wni_block_form. They leave out code that is not needed. */
template <bool PLAIN, bool AT_ONCE>
struct block_trainer {
    const wni_onchip_run &run;
    const bool training; /* or it goes through the validation rows, as one step */
    const int block;
    wni_state *const device;
    metric_sums &sums;

    const wni_onchip_plan &plan = run.plan;
    float4 *const shared =
        static_cast<float4 *>(/* which is slow to work out afresh */
                              __cvta_shared_to_generic(
                                  unsigned(warp_uniform(__cvta_generic_to_shared(shared_floats)))));
    block_state &state = *at<block_state>(plan.state);
    const int steps = warp_uniform(training ? run.progress->steps : 1);
    const int batch = warp_uniform(training ? plan.listed_rows : run.validation.count);
    const int first_row = AT_ONCE ? 0 : warp_uniform(block * plan.rows);
    const int rows_between = warp_uniform(plan.blocks * plan.rows); /* a block's chunks */
    const int exchanges = !AT_ONCE && warp_uniform(training && plan.blocks > 1);
    const thread_place me = {};
    const loss_phase<PLAIN> loss = {run, shared, me, training && !exchanges, &state.stop, sums};
    gradient_phase<AT_ONCE> gradients = {run, shared, me, &state.block, &state.stop};

    chunk now = {at<float4>(plan.chunks[0]), 0, first_row}, next = {at<float4>(plan.chunks[1])};
    int stopped = false;

    template <class T>
    __device__ T *at(int floats) const
    {
        return reinterpret_cast<T *>(shared + warp_uniform(floats / 4));
    }

    __device__ unsigned place_after(const chunk &c) const
    {
        return unsigned(c.step) * batch + c.first_row + rows_between;
    }

    __device__ __forceinline__ void fetch_first_chunk() const
    {
        const wni_onchip_rows &rows = training ? run.progress->listed : run.validation;
        const row_source from = {rows.inputs, rows.targets, rows.list,   run.steps,
                                 rows.count,  steps,        rows.pixels, run.task.target_width};
        if (threadIdx.x == 0)
            state = {from, slice_of(plan, block), block, run.progress->phase};
#pragma unroll 1
        for (int round = 0; round < 2; round++) {
#pragma unroll 1
            for (int number = me.warp; number < plan.fetch_jobs; number += plan.form.warps) {
                const job j = fetch_job(run, number);
                if (round == 0)
                    row_fetcher{from, j, me}.look_up(next, first_row);
                else
                    row_fetcher{from, j, me}.fetch<PLAIN>(now, next, place_after(now));
            }
            __pipeline_commit();
            __pipeline_wait_prior(0);
            __syncthreads();
        }
    }

    __device__ __forceinline__ void fetch_next_chunk(const job &j) const
    {
        const row_fetcher rows = {state.rows, j, me};
        j.wait(job::LATE);
        rows.fetch<PLAIN>(next, now, place_after(next));
    }

    template <class Shape, bool BIASES>
    __device__ __forceinline__ void take_gradients(const job &j)
    {
        stopped = gradients.template of_tiles<Shape, BIASES>(j, now);
    }

    /* The last job of a list also waits for the next chunk, and learns whether to stop. */
    __device__ __forceinline__ void do_nothing(const job &j)
    {
        j.wait(job::LATE);
        if (j.flags & job::LAST) {
            __pipeline_wait_prior(0);
            stopped = state.stop;
        }
    }

    __device__ unsigned phase_after(int steps_made) const
    {
        return (state.phase + steps_made) % 2;
    }

    __device__ __forceinline__ void exchange_if_last(const job &j)
    {
        do_nothing(j);
        if (AT_ONCE || !gradients.last)
            return;
        const exchange all = {run, device, state.block, plan.blocks, phase_after(now.step + 1)};
        const bool sound =
            exchange_weights(all, state.updated, shared, now.sizes().sizes, sums.diverged);
        stopped = warp_uniform(!sound) != 0;
    }

    __device__ __forceinline__ void do_job(const job &j)
    {
        j.wait(job::EARLY);
        /* Each case has its own wait, which saves a jump before the barrier. */
#define CASE(routine, ...)                                                                         \
    case routine:                                                                                  \
        __VA_ARGS__;                                                                               \
        return j.wait(job::AFTER);
#define X(name, ...)                                                                               \
    CASE(job::FORWARD + job::name,                                                                 \
         forward<PLAIN, tile_shape<__VA_ARGS__>>(run, j, shared, now, me, training))               \
    CASE(job::BACKWARD + job::name, backward<PLAIN, tile_shape<__VA_ARGS__>>(j, shared, me))       \
    CASE(job::GRADIENTS + job::name, take_gradients<tile_shape<__VA_ARGS__>, true>(j))             \
    CASE(job::GRADIENTS_NO_BIASES + job::name, take_gradients<tile_shape<__VA_ARGS__>, false>(j))

        switch (j.flags & job::ROUTINE) {
            TILE_SHAPES(X)
            CASE(job::STRIP_GRADIENTS, stopped = gradients.of_strip(j, now))
            CASE(job::THIN_LOSS, loss.template of_thin_layer<1>(j, now))
            CASE(job::THIN_LOSS_OF_3_OR_4, loss.template of_thin_layer<2>(j, now))
            CASE(job::WIDE_LOSS, loss.of_wide_layer(j, now))
            CASE(job::FETCH, fetch_next_chunk(j))
            CASE(job::DROP_INPUTS, drop_inputs<PLAIN>(run, j, now))
        case job::EXCHANGE: return exchange_if_last(j);
        case job::NONE: return do_nothing(j);
        default: __builtin_unreachable();
        }
#undef X
#undef CASE
    }

    __device__ __forceinline__ void look_ahead()
    {
        gradients.first = now.first_row == first_row;
        gradients.last = AT_ONCE || batch - now.first_row <= rows_between;
        next.step = now.step + gradients.last;
        next.first_row = gradients.last ? first_row : now.first_row + rows_between;
    }

    /* Returns how many steps it has made. The first job goes to warp `turn`. */
    __device__ __forceinline__ int make_steps(int turn)
    {
        job *const first_job = at<job>(plan.jobs) + me.warp * warp_uniform(plan.listed_jobs);
        job_list list = {first_job, me.warp, plan.form.warps, turn};
        const bool waits_after = warp_uniform(list.write(run, training));
        fetch_first_chunk();
        look_ahead();
        /* Some lists end with the barrier between two chunks, and the others start with it. */
        if (waits_after)
            phase_barrier();
#pragma unroll 1
        for (const job *place = first_job;;) {
            const job j = *place++;
            do_job(j);
            if (!(j.flags & job::LAST))
                continue;
            if (stopped)
                break;
            float4 *const spare = now.inputs;
            now = next;
            next.inputs = spare;
            look_ahead();
            place = first_job;
            if (now.step == steps)
                break;
        }
        if (!waits_after)
            phase_barrier();
        if (exchanges && state.block == 0 &&
            threadIdx.x == 0) /* all have read it, and sent since */
            run.progress->phase = phase_after(now.step + stopped);
        return now.step;
    }
};

static __device__ void copy_floats(float *to, float *from, int count, bool drop_phase = false)
{
#pragma unroll 1
    for (int i = 4 * threadIdx.x; i < count; i += 4 * blockDim.x)
        float4_at(to + i) = drop_phase ? without_phase(float4_at(from + i)) : float4_at(from + i);
}

struct block_launch : wni_onchip_launch {
    wni_state *state;
    int multiprocessors;
};

template <bool PLAIN, bool AT_ONCE>
static __global__ void __launch_bounds__(WNI_BLOCK_WARPS *WARP, 1)
    train_in_blocks(block_launch launch)
{
    /* A launch for runs of another form may start at once. Each ends after the one before it. */
    pdl_trigger();
    const wni_onchip_run &run = launch.runs[blockIdx.x / launch.blocks];
    const wni_onchip_plan &plan = run.plan;
    const bool training = AT_ONCE || !launch.validating;
    const int block = blockIdx.x % launch.blocks, parameters = plan.parameters;
    const bool has_rows =
        training ? run.progress->steps : run.progress->epoch.steps && run.validation.count;
    if (warp_uniform(block < plan.blocks && has_rows)) {
        const int moments = !plan.moments ? 0 : (run.task.rule.adamw ? 2 : 1) * parameters;
#pragma unroll 1
        for (int i = 4 * threadIdx.x; i < plan.shared_bytes / 4; i += 4 * blockDim.x)
            float4_at(shared_floats + i) = {};
        __syncthreads();
        /* As after an exchange, so that it makes no difference where a launch ends. */
        copy_floats(shared_floats, run.packed, parameters, plan.blocks > 1);
        copy_floats(shared_floats + plan.moments, run.packed + parameters, moments);

        /* Blocks on one multiprocessor give their longest jobs to different warp schedulers. */
        const int turn = blockIdx.x / launch.multiprocessors % 4;
        metric_sums sums;
        const int done =
            block_trainer<PLAIN, AT_ONCE>{run, training, block, launch.state, sums}.make_steps(
                turn);

        if (training && plan.blocks == 1) {
            copy_floats(run.packed, shared_floats, parameters);
            copy_floats(run.packed + parameters, shared_floats + plan.moments, moments);
        }
        if (training && done < run.progress->steps && threadIdx.x == 0)
            run.progress->diverged = true;
        report(run, block, sums, done, shared_floats + plan.chunks[0]);
    }
    if (blockIdx.x == 0)
        pdl_wait();
}

WNI_LAUNCHER(wni_onchip_block_cuda)
{
    const block_launch launch = {*static_cast<const wni_onchip_launch *>(arguments), machine->state,
                                 machine->multiprocessors};
    const bool plain = launch.form.plain, at_once = launch.form.at_once && !launch.validating;
    auto kernel = at_once ? (plain ? train_in_blocks<true, true> : train_in_blocks<false, true>)
                          : (plain && !launch.validating ? train_in_blocks<true, false>
                                                         : train_in_blocks<false, false>);
    const int blocks = launch.count * launch.blocks, threads = launch.form.warps * WARP;
    allow_all_shared_memory(kernel);
    if (launch.blocks > 1)
        launch_cooperative(kernel, blocks, threads, launch.shared_bytes, machine, launch);
    else if (launch.beside_previous)
        launch_dependent(kernel, blocks, threads, launch.shared_bytes, launch, machine);
    else
        kernel<<<blocks, threads, launch.shared_bytes, stream_of(machine)>>>(launch);
}
