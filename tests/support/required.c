/* Skipping a test of what the device under test does not have. */
#include "support/required.h"

#include "runtime/runtime.h"
#include "support/support.h"

void skip_without(bool has, const char *capability)
{
    if (has)
        return;
    print_message("skipped: %s lacks %s\n", test_device, capability);
    skip();
}

void skip_without_engine(const char *why_not)
{
    if (!why_not || !*why_not)
        return;
    assert_int_equal(wn_wait(ctx), WN_OK);
    if (gpu_is_required() && ctx->device->machine.has.tf32_mma)
        fail_msg("WARPNET_REQUIRE_GPU is set, and the engine is missing: %s", why_not);
    print_message("skipped: %s\n", why_not);
    skip();
}
