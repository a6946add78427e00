/* The version of the library that was loaded. */
#include "warpnet/base.h"

const char *wn_version(void)
{
    return WN_VERSION;
}
