/* With WARPNET_REQUIRE_GPU=1, a test that would skip for want of a GPU or an engine fails. */
#ifndef TESTS_REQUIRED_H
#define TESTS_REQUIRED_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool gpu_is_required(void)
{
    const char *value = getenv("WARPNET_REQUIRE_GPU");
    return value && *value && strcmp(value, "0") != 0;
}

#endif
