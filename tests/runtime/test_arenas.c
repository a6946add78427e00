/* On a GPU, small buffers are cut from larger allocations. */
#include "runtime/runtime.h"
#include "support/support.h"

static const wni_backend *real;
static int allocated, released;

static const char *allocate(wni_device *device, size_t bytes, void **data)
{
    allocated++;
    return real->allocate(device, bytes, data);
}

static void release(wni_device *device, void *data)
{
    released++;
    real->release(device, data);
}

TEST(small_buffers_share_allocations_without_overlapping)
{
    enum { COUNT = 1000 };
    wn_wait(ctx);
    ctx->options.uncached = false;
    wni_device *device = ctx->device;
    int multiprocessors = device->machine.multiprocessors;
    device->machine.multiprocessors = on_gpu() ? multiprocessors : 1; /* the CPU stands in */
    static wni_backend counting;
    counting = *(real = device->backend);
    counting.allocate = allocate;
    counting.release = release;
    device->backend = &counting;

    wni_buffer *buffers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        buffers[i] = wni_buffer_new(ctx, 1 + 7 * (size_t)i);
        assert_int_equal((uintptr_t)buffers[i]->data % 64, 0);
        wni_set_bytes(ctx, wni_buffer_write(buffers[i]), i % 251, buffers[i]->bytes);
    }
    assert_in_range(allocated, 4, 5);
    for (int i = COUNT - 1; i >= 0; i--) {
        uint8_t last = 0;
        wni_download(ctx, &last, (char *)buffers[i]->data + buffers[i]->bytes - 1, 1);
        assert_int_equal(last, i % 251);
        wni_cache_trim(ctx);
        assert_true(released < allocated);
        wni_buffer_release(buffers[i]);
    }
    wni_cache_trim(ctx);
    assert_int_equal(released, allocated);
    wni_buffer_release(wni_buffer_new(ctx, 1));
    device->backend = real;
    device->machine.multiprocessors = multiprocessors;
}
