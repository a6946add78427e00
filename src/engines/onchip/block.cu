/* A thread block trains a model that lies wholly in its shared memory, and makes thousands of steps
 * in one launch. Nothing but __syncthreads separates the phases of a step:
 *
 *     forward, a layer at a time  ->  loss  ->  backward, a layer at a time  ->  all gradients
 *
 * In each phase a warp takes 16 x 16 tiles of a matmul (block_layers.cuh). A block works on a chunk
 * of up to 128 rows, while the next chunk is on its way from global memory. Gradients are summed
 * over the chunks of a batch, and applied with the last (gradients.cuh).
 *
 * A grid of such blocks trains a model each. Or its blocks take turns at the chunks of one large
 * batch, each with a copy of the weights, and all-reduce their gradients (all_reduce.cuh). */
#include "engines/onchip/all_reduce.cuh"
#include "engines/onchip/block_layers.cuh"

constexpr int MOST_THREADS = WNI_BLOCK_WARPS * WARP;

static __device__ void copy_floats(float *to, float *from, int count)
{
#pragma unroll 1
    for (int i = 4 * threadIdx.x; i < count; i += 4 * blockDim.x)
        float4_at(to + i) = float4_at(from + i);
}

/* Brings chunks into shared memory, by double buffering. The block's last threads do it, LANES to a
 * row, since they may have nothing else to do. A row's place is loaded two chunks ahead, and its
 * values one chunk ahead. In shared memory a row's targets are followed by whether it is real: the
 * rows that a short batch lacks keep old values, and count for nothing. */
template <int LANES>
struct row_fetcher {
    const wni_onchip_rows &from;
    const int features, target_width, chunk_stride;
    const int row, lane;
    unsigned place; /* in the list of rows */
    int stored = stored_row(from, place);

    __device__ __forceinline__ void fetch(float *inputs, uint32_t *targets)
    {
        const int64_t at = stored;
        stored = stored_row(from, place += chunk_stride);
        if (lane == 0)
            targets[target_width] = at >= 0;
        if (at < 0)
            return;
        const float *numbers = static_cast<const float *>(from.inputs) + at * features;
        const uint8_t *pixels = static_cast<const uint8_t *>(from.inputs) + at * features;
        const uint32_t *own_targets = from.targets + at * target_width;
        if (!from.pixels) {
#pragma unroll 1
            for (int i = lane; i < features; i += LANES)
                copy_word_async(inputs + i, numbers + i);
        } else {
#pragma unroll 4
            for (int i = lane; i < features; i += LANES)
                inputs[i] = wni_brightness(__ldg(pixels + i));
        }
#pragma unroll 1
        for (int i = lane; i < target_width; i += LANES)
            copy_word_async(targets + i, own_targets + i);
    }
};

template <int WIDTH>
static __device__ __forceinline__ void drop_inputs(const block_layers<WIDTH> &net)
{
#pragma unroll 1
    for (int unit = 4 * net.lane; net.works && unit < net.features; unit += 4 * net.LANES) {
        float4 &x = float4_at(net.inputs + net.row * net.input_stride + unit);
        x = x * dropout_mask(net.run, 0, net.features, net.run.task.input_dropout,
                             {net.step, net.first_row + net.row, unit});
    }
    __syncthreads();
}

/* Makes the launch's steps, or goes through the validation rows. Returns how many steps it made. */
template <int WIDTH>
static __device__ __forceinline__ int make_steps(const wni_onchip_run &run, bool training,
                                                 int block, float *moments, metric_sums &sums)
{
    constexpr int LANES = block_layers<WIDTH>::LANES;
    block_layers<WIDTH> net = {run, training};
    const wni_onchip_plan &plan = run.plan;
    const int rows = net.rows, blocks = uniform(plan.blocks), parameters = plan.parameters;
    const int steps = uniform(training ? run.progress->steps : 1);
    const int batch = uniform(training ? plan.listed_rows : run.validation.count);
    const bool drops_inputs = uniform(training && run.task.input_dropout > 0);
    const int target_width = run.task.target_width;
    float *const partial = run.partials + block * parameters;
    float *const running = plan.gradients ? net.shared + plan.gradients : partial;

    /* A buffer has a chunk's inputs and then its targets. */
    int present = plan.chunks[0], other = plan.chunks[1];
    auto targets_in = [&](int buffer, int row) {
        return reinterpret_cast<uint32_t *>(net.shared + buffer + rows * net.input_stride) +
               row * (target_width + 1);
    };
    const int row = (blockDim.x - 1 - threadIdx.x) / LANES;
    row_fetcher<LANES> fetcher = {training ? run.progress->listed : run.validation,
                                  net.features,
                                  target_width,
                                  blocks * rows,
                                  row,
                                  net.lane,
                                  unsigned(block * rows + row)};
    auto fetch_into = [&](int buffer) {
        if (row < rows)
            fetcher.fetch(net.shared + buffer + row * net.input_stride, targets_in(buffer, row));
    };

    fetch_into(present);
    for (net.first_row = block * rows; net.step < steps;) {
        const wni_onchip_step step = run.steps[net.step];
        const bool ends_step = batch - net.first_row <= blocks * rows;
        net.inputs = net.shared + present;
        await_async_copies();
        __syncthreads();
        fetch_into(other);
        if (drops_inputs)
            drop_inputs(net);
        net.forward_hidden_layers();
        net.forward_last_layer();
        if (const uint32_t *targets = targets_in(present, net.row); net.works)
            net.loss(targets, targets[target_width], step.loss_scale, sums);

        if (training) {
            bool diverged = net.backward_all(sums.diverged);
            if (diverged && blocks == 1)
                break;
            net.gradients({run.task.rule, step.sizes, net.shared, moments, parameters,
                           net.first_row == block * rows ? nullptr : running,
                           !ends_step   ? running
                           : blocks > 1 ? partial
                                        : nullptr});
            if (ends_step && blocks > 1) {
                if (!all_reduce_and_update(run, blocks, step.sizes, diverged,
                                           &float4_at(net.shared + plan.exchange)))
                    break;
                for (int i = 4 * threadIdx.x; i < parameters; i += 4 * blockDim.x)
                    copy_16_bytes_async(net.shared + i, run.packed + i);
            }
        }
        net.step += ends_step;
        net.first_row = ends_step ? block * rows : net.first_row + blocks * rows;
        const int used = present;
        present = other;
        other = used;
    }
    await_async_copies();
    __syncthreads();
    return net.step;
}

template <int WIDTH>
static __global__ void __launch_bounds__(MOST_THREADS, 1) train_in_blocks(wni_onchip_launch launch)
{
    /* A launch for runs of another form may start at once. Each ends after the one before it. */
    pdl_trigger();
    const wni_onchip_run &run = launch.runs[blockIdx.x / launch.blocks];
    const wni_onchip_plan &plan = run.plan;
    const bool training = !launch.validating;
    if (training ? run.progress->steps : run.progress->epoch.steps && run.validation.count) {
        const int block = blockIdx.x % launch.blocks, parameters = plan.parameters;
        const int resident_moments = !plan.moments ? 0 : run.task.rule.adamw ? 2 : 1;
        float *moments = plan.moments ? shared_floats + plan.moments : run.packed + parameters;
#pragma unroll 1
        for (int i = 4 * threadIdx.x; i < plan.shared_bytes / 4; i += 4 * blockDim.x)
            float4_at(shared_floats + i) = {};
        __syncthreads();
        copy_floats(shared_floats, run.packed, parameters);
        copy_floats(moments, run.packed + parameters, resident_moments * parameters);

        metric_sums sums;
        int done = make_steps<WIDTH>(run, training, block, moments, sums);
        if (training && launch.blocks == 1) {
            copy_floats(run.packed, shared_floats, parameters);
            copy_floats(run.packed + parameters, moments, resident_moments * parameters);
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
    auto &launch = *static_cast<const wni_onchip_launch *>(arguments);
    auto kernel = launch.width == 32   ? train_in_blocks<32>
                  : launch.width == 64 ? train_in_blocks<64>
                                       : train_in_blocks<128>;
    int threads = launch.warps * WARP;
    allow_all_shared_memory(kernel);
    if (launch.blocks > 1)
        launch_cooperative(kernel, launch.blocks, threads, launch.shared_bytes, launch, machine);
    else if (launch.beside_previous)
        launch_dependent(kernel, launch.count, threads, launch.shared_bytes, launch, machine);
    else
        kernel<<<launch.count, threads, launch.shared_bytes, stream_of(machine)>>>(launch);
}
