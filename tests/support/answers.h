/* PyTorch's answers, from tests/fixtures. make_toolkit.py there writes toolkit.safetensors. */
#ifndef TESTS_ANSWERS_H
#define TESTS_ANSWERS_H

#include <stdio.h>

#include "support/support.h"

static inline wn_tensor *answer_in(const char *file, const char *prefix, const char *name)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    wn_tensor *found = wn_read_tensor(ctx, fixture_path(file), full);
    assert_non_null(found);
    return found;
}

static inline wn_tensor *answer(const char *prefix, const char *name)
{
    return answer_in("toolkit.safetensors", prefix, name);
}

#endif
