/* NVTX ranges, seen by a tool that is linked in where Nsight would be loaded. */
#include <stdio.h>
#include <string.h>

#include "tensor/tensor.h"

#include "support/support.h"

#if defined(WNI_HAVE_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static bool listening;
static char heard[256];

static int hear(const char *text, const char *mark)
{
    if (listening)
        snprintf(heard + strlen(heard), sizeof heard - strlen(heard), "%s%s", text, mark);
    return 0;
}

static int on_push(const char *name)
{
    return hear(name, "(");
}

static int on_pop(void)
{
    return hear("", ")");
}

static int attach(NvtxGetExportTableFunc_t export_table)
{
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)on_push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)on_pop;
    return 1;
}

NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = attach;

TEST(a_launch_lies_in_ranges_named_after_its_call_and_kernel)
{
    wn_tensor *t = wn_tensor_from(ctx, WN_SHAPE(1), (float[]){1});
    wn_record_begin(ctx);
    wni_set_bytes(ctx, wni_write(t), 0, wni_bytes(t));
    wn_recording *step = wn_record_end(ctx);
    listening = true;
    wni_ready(ctx, "clear");
    wni_set_bytes(ctx, wni_write(t), 0, wni_bytes(t));
    wn_replay(step);
    listening = false;
    assert_string_equal(heard, on_gpu() ? "clear(set_bytes())wn_replay(replay())"
                                        : "clear(set_bytes())wn_replay(set_bytes())");
}
#else
TEST(a_launch_lies_in_ranges_named_after_its_call_and_kernel)
{
    skip(); /* NVTX comes with the CUDA toolkit */
}
#endif
