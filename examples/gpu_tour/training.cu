/* Lesson 8, second part: data that does not fit the device has to come in batches. The GPU's copy
 * engine can fetch one batch while its multiprocessors work on another. */
#include "job.h"

constexpr int THREADS = 256, BATCHES = 16;

/* Stands for a training step: a thread for each value, with enough to do to last about as long as
 * the batch's copy. */
__global__ void work_on(float *batch, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    float x = batch[i];
    for (int k = 0; k < BATCH_WORK; k++)
        x += 1;
    batch[i] = x;
}

/* A stream is a queue: what is in one runs in order, and different streams run side by side. The
 * batches are dealt out among the streams. Only a copy from pinned memory can be left to run. */
template <int STREAMS>
static void copy_and_work(job j)
{
    cudaStream_t streams[STREAMS];
    for (cudaStream_t &stream : streams)
        cudaStreamCreate(&stream);
    int size = j.n / BATCHES;
    for (int i = 0; i < BATCHES; i++) {
        cudaStream_t stream = streams[i % STREAMS];
        float *batch = j.out + i * size;
        cudaMemcpyAsync(batch, j.a + i * size, size * sizeof(float), cudaMemcpyHostToDevice,
                        stream);
        work_on<<<blocks_for(size, THREADS), THREADS, 0, stream>>>(batch, size);
    }
    for (cudaStream_t stream : streams) {
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
}

GPU_STEP batches_on_one_stream(job j)
{
    copy_and_work<1>(j);
}

GPU_STEP batches_on_two_streams(job j)
{
    copy_and_work<2>(j);
}
