/* Choosing a device, and what the user is told when there is none. */
#include <stdlib.h>
#include <string.h>

#ifdef WNI_HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

#include "runtime/runtime.h"
#include "support/support.h"

TEST(an_unknown_device_is_an_error_on_a_real_context)
{
    const char *names[] = {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        reopen_with((wn_open_options){.device = names[i]});
        assert_error(WN_ERROR_ARGUMENT, "use auto, cpu, cuda or cuda:N");
        assert_null(wn_tensor_from(ctx, WN_SHAPE(1), (float[]){1}));
        assert_error(WN_ERROR_DEVICE, "wn_open failed");
    }
    reopen_with((wn_open_options){.device = "cuda:999"});
    assert_error(WN_ERROR_DEVICE, "cannot use cuda:999");
    reopen_with((wn_open_options){0});
}

TEST(auto_says_why_it_fell_back)
{
    reopen_with((wn_open_options){.device = "auto"});
    bool fell_back = strcmp(wn_device(ctx), "cpu") == 0;
    assert_int_equal(fell_back, strlen(wn_device_note(ctx)) > 0);
    assert_false(fell_back && on_gpu());
}

TEST(a_missing_or_old_driver_is_named_with_its_cure)
{
    char why[256];
    assert_false(wni_driver_suits(0, 13000, why, sizeof why));
    assert_non_null(strstr(why, "no NVIDIA driver is installed"));
    assert_false(wni_driver_suits(12040, 13000, why, sizeof why));
    assert_non_null(strstr(why, "supports CUDA 12.4, and this build needs CUDA 13; update"));
    assert_true(wni_driver_suits(12020, 12080, why, sizeof why));
}

TEST(a_gpu_without_code_is_named_with_its_cure)
{
    char why[256];
    const char *built = "75-real,80-real,80-virtual,90a-real";
    const int covered[] = {75, 80, 86, 89, 90, 100, 120};
    for (size_t i = 0; i < sizeof covered / sizeof *covered; i++)
        assert_true(wni_gpu_suits(covered[i], built, why, sizeof why));
    assert_false(wni_gpu_suits(61, built, why, sizeof why));
    assert_non_null(strstr(why, "needs sm_75 or later"));
    assert_false(wni_gpu_suits(100, "86-real,90a-real,90a-virtual", why, sizeof why));
    assert_non_null(strstr(why, "-DWARPNET_CUDA_ARCHITECTURES=100"));
    assert_true(wni_gpu_suits(103, "100f-real", why, sizeof why));
    assert_false(wni_gpu_suits(120, "100f-virtual", why, sizeof why));
}

#ifdef WNI_HAVE_CUDA
/* Tests of kernels skip for want of a capability, so none may be lost unnoticed. */
TEST(the_capabilities_are_those_of_the_newest_code_that_suits_the_card)
{
    skip_without(on_gpu() && !ctx->options.portable, "a GPU's own kernels");
    struct cudaDeviceProp card;
    int index = 0;
    assert_int_equal(wn_wait(ctx), WN_OK);
    assert_int_equal(cudaGetDevice(&index), cudaSuccess);
    assert_int_equal(cudaGetDeviceProperties(&card, index), cudaSuccess);
    const char *forced = getenv("CUDA_FORCE_PTX_JIT");
    bool only_ptx = forced && strcmp(forced, "1") == 0, hopper = false;
    long machine_code = 0, ptx = 0;
    char entries[] = WNI_ARCHITECTURES, why[256];
    for (char *entry = strtok(entries, ","); entry; entry = strtok(NULL, ",")) {
        bool real = strstr(entry, "-real");
        if ((real && only_ptx) || !wni_gpu_suits(card.major * 10 + card.minor, entry, why, 256))
            continue;
        *(real ? &machine_code : &ptx) = strtol(entry, NULL, 10); /* they are in order */
        hopper |= strncmp(entry, "90a", 3) == 0;
    }
    long loaded = machine_code ? machine_code : ptx;
    wni_capabilities has = ctx->device->machine.has;
    assert_int_equal(has.tf32_mma, loaded >= 80);
    assert_int_equal(has.async_copy, loaded >= 80);
    assert_int_equal(has.dependent_launch, loaded >= 90);
    assert_int_equal(has.clusters, loaded >= 90);
    assert_int_equal(has.wgmma, hopper);
}
#endif

TEST(more_threads_than_could_start_are_refused)
{
    reopen_with((wn_open_options){.threads = 1000000});
    assert_error(WN_ERROR_ARGUMENT, "give 0 to 1024");
    reopen_with((wn_open_options){0});
}
