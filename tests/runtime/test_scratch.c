/* Memory that a kernel can do without. */
#include "runtime/runtime.h"
#include "support/notes.h"

TEST(too_little_memory_for_scratch_gets_one_note_and_no_error)
{
    listen_with((wn_open_options){0});
    assert_null(wni_buffer_new(ctx, (size_t)1 << 50));
    assert_error(WN_ERROR_MEMORY, "out of memory");
    assert_string_equal(notes, "");
    assert_null(wni_buffer_try(ctx, (size_t)1 << 50));
    assert_note("may differ in the last bits");
    assert_null(wni_buffer_try(ctx, (size_t)1 << 50));
    assert_string_equal(notes, "");
}
