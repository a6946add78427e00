/* Choosing a device, and what the user is told when there is none. */
#include <string.h>

#include "runtime/backend.h"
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
    const int covered[] = {75, 80, 86, 89, 90, 100, 120};
    for (size_t i = 0; i < sizeof covered / sizeof *covered; i++)
        assert_true(wni_gpu_suits(covered[i], "75-real,80,90a-real", why, sizeof why));
    assert_false(wni_gpu_suits(61, "75-real,80,90a-real", why, sizeof why));
    assert_non_null(strstr(why, "needs sm_75 or later"));
    assert_false(wni_gpu_suits(100, "86-real,90a", why, sizeof why));
    assert_non_null(strstr(why, "-DCMAKE_CUDA_ARCHITECTURES=100"));
    assert_true(wni_gpu_suits(89, "native", why, sizeof why));
}

TEST(more_threads_than_could_start_are_refused)
{
    reopen_with((wn_open_options){.threads = 1000000});
    assert_error(WN_ERROR_ARGUMENT, "give 0 to 1024");
    reopen_with((wn_open_options){0});
}
