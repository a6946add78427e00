/* A caller in CUDA C++, with its own kernel, op, stream and memory. */
#include <cuda_runtime.h>

#include "support/support.h"

namespace
{

/* Cubes x or, given the gradient of the cubes, finds that of x. */
struct cube_args {
    const float *x, *grad;
    float *result;
    int64_t count;
};

__host__ __device__ void cube_one(const cube_args &a, int64_t i)
{
    a.result[i] = a.x[i] * a.x[i] * (a.grad ? 3 * a.grad[i] : a.x[i]);
}

__global__ void cube_all(cube_args a)
{
    for (int64_t i = threadIdx.x; i < a.count; i += blockDim.x)
        cube_one(a, i);
}

void cube_cpu(const void *arguments, const wn_machine *)
{
    auto &a = *static_cast<const cube_args *>(arguments);
    for (int64_t i = 0; i < a.count; i++)
        cube_one(a, i);
}

void cube_cuda(const void *arguments, const wn_machine *machine)
{
    cube_all<<<1, 128, 0, static_cast<cudaStream_t>(wn_stream_of(machine))>>>(
        *static_cast<const cube_args *>(arguments));
}

wn_tensor *launch_cube(const wn_tensor *x, const wn_tensor *grad)
{
    static const wn_kernel kernel = {"cube", sizeof(cube_args), cube_cpu, cube_cuda};
    wn_tensor *result = wn_empty(ctx, wn_shape_of(x), WN_FLOAT32);
    cube_args a = {static_cast<const float *>(wn_data(x)),
                   static_cast<const float *>(wn_data(grad)),
                   static_cast<float *>(wn_mutable_data(result)), wn_count(x)};
    wn_launch(ctx, &kernel, &a);
    return result;
}

wn_tensor *cube_forward(wn_tensors in, void *)
{
    return launch_cube(in.items[0], nullptr);
}

void cube_backward(wn_tensors in, const wn_tensor *, const wn_tensor *grad, const wn_tensor **grads,
                   void *)
{
    grads[0] = launch_cube(in.items[0], grad);
}

wn_tensor *cube(void *x)
{
    const wn_op op = {"cube", cube_forward, cube_backward, nullptr};
    return wn_apply(&op, WN_TENSORS(static_cast<wn_tensor *>(x)));
}

wn_tensor *cubed_error(const wn_tensor *outputs, const wn_tensor *targets, void *)
{
    return wn_mse(cube(wn_copy(outputs)), targets);
}

} // namespace

TEST(an_op_with_its_own_kernel_passes_the_check_and_trains_in_a_recording)
{
    wn_tensor *x = wn_trainable(wn_normal(ctx, WN_SHAPE(5, 77), 0, 1));
    assert_near(relative_error(cube(x), wn_pow_scalar(x, 3)), 0, 2e-7);
    assert_int_equal(wn_gradcheck(cube, x, WN_TENSORS(x), nullptr).status, WN_OK);

    wn_dataset *data =
        wn_dataset_from(wn_zeros(ctx, WN_SHAPE(100, 1)), wn_full(ctx, WN_SHAPE(100), 8));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 1), WN_RELU);
    wn_assign(wn_parameters(net).items[1], wn_ones(ctx, WN_SCALAR));
    wn_sgd_options sgd = {};
    sgd.lr = 0.002f;
    wn_fit_options options = {};
    options.epochs = 20;
    options.loss.function = cubed_error;
    options.quiet = true;
    assert_int_equal(wn_fit(net, wn_sgd(wn_parameters(net), &sgd), data, &options).engine,
                     WN_RECORDED);
    assert_near(wn_item(wn_parameters(net).items[1]), 2, 1e-5);
}

/* Slow enough that work on any other stream would overtake it. */
static __global__ void dawdle_then_set(float *value, float to)
{
    for (long long start = clock64(); clock64() - start < 2000000;)
        continue;
    *value = to;
}

TEST(work_keeps_its_order_on_the_callers_stream_and_memory)
{
    if (!on_gpu())
        skip();
    cudaStream_t streams[] = {nullptr, nullptr, cudaStreamPerThread};
    float *memory = nullptr, host = 0;
    assert_int_equal(cudaStreamCreateWithFlags(&streams[0], cudaStreamNonBlocking), cudaSuccess);
    assert_int_equal(cudaMalloc(&memory, sizeof *memory), cudaSuccess);
    for (cudaStream_t stream : streams) {
        wn_open_options options = {};
        options.use_stream = true;
        options.stream = stream;
        reopen_with(options);
        wn_tensor *x = wn_wrap(ctx, WN_SCALAR, WN_FLOAT32, memory), *sum = wn_zeros(ctx, WN_SCALAR);
        wn_record_begin(ctx);
        wn_assign(sum, wn_add(sum, x));
        wn_recording *add = wn_record_end(ctx);
        dawdle_then_set<<<1, 1, 0, stream>>>(memory, 2);
        wn_replay(add);
        dawdle_then_set<<<1, 1, 0, stream>>>(memory, 3);
        cudaMemcpyAsync(&host, wn_data(wn_mul(sum, x)), sizeof host, cudaMemcpyDeviceToHost,
                        stream);
        assert_int_equal(cudaStreamSynchronize(stream), cudaSuccess);
        assert_near(host, 6, 0);
        wn_stats stats = wn_stats_of(ctx);
        assert_int_equal(stats.waits + stats.uploads + stats.downloads, 0);
    }
    assert_null(wn_wrap(ctx, WN_SCALAR, WN_FLOAT32, &host));
    assert_error(WN_ERROR_ARGUMENT, "the memory is the host's");
    assert_int_equal(cudaStreamDestroy(streams[0]), cudaSuccess); /* wn_close left both alone */
    assert_int_equal(cudaFree(memory), cudaSuccess);
}
