/* stb_image is a header, compiled here. Its functions are static, so that they cannot clash with a
 * copy in the user's program. */
#include "data/images/stb.h"

#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_PNM
#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#endif
#include <stb_image.h>

bool wni_stb_info(const uint8_t *file, int size, int *width, int *height, int *channels)
{
    return stbi_info_from_memory(file, size, width, height, channels);
}

bool wni_stb_is_16_bit(const uint8_t *file, int size)
{
    return stbi_is_16_bit_from_memory(file, size);
}

uint8_t *wni_stb_load_rgba(const uint8_t *file, int size, int *width, int *height, int *channels)
{
    return stbi_load_from_memory(file, size, width, height, channels, 4);
}

const char *wni_stb_failure(void)
{
    return stbi_failure_reason();
}
