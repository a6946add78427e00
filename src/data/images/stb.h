/* The calls of stb_image that warpnet makes, under its own prefix; see stb_image.h for each. */
#ifndef WNI_STB_H
#define WNI_STB_H

#include <stdbool.h>
#include <stdint.h>

bool wni_stb_info(const uint8_t *file, int size, int *width, int *height, int *channels);
bool wni_stb_is_16_bit(const uint8_t *file, int size);
/* RGBA pixels for free(), or NULL. `channels` is set to the number that the file has. */
uint8_t *wni_stb_load_rgba(const uint8_t *file, int size, int *width, int *height, int *channels);
/* Why this thread's last call failed; "outofmem" if an allocation did. */
const char *wni_stb_failure(void);

#endif
