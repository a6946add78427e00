/* What every other header needs: the version, the handles and the status codes. */
#ifndef WARPNET_BASE_H
#define WARPNET_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WN_VERSION "0.2.0"

/* Declarations between these two have C linkage and are exported from the shared library. */
#ifdef __cplusplus
#define WN_BEGIN_API                                                                               \
    _Pragma("GCC visibility push(default)") extern "C"                                             \
    {
#define WN_END_API                                                                                 \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#else
#define WN_BEGIN_API _Pragma("GCC visibility push(default)")
#define WN_END_API _Pragma("GCC visibility pop")
#endif

typedef struct wn_context wn_context;
typedef struct wn_tensor wn_tensor;
typedef struct wn_recording wn_recording;
typedef struct wn_model wn_model;
typedef struct wn_optimizer wn_optimizer;
typedef struct wn_dataset wn_dataset;

typedef enum {
    WN_OK,
    WN_ERROR_ARGUMENT, /* a NULL handle, a wrong type, an option out of range */
    WN_ERROR_SHAPE,    /* shapes that do not fit each other or the call */
    WN_ERROR_STATE,    /* a call at the wrong time: an ended scope, a used tape, a recording */
    WN_ERROR_VALUE,    /* bad data: a label or index out of range, a loss that is not finite */
    WN_ERROR_MEMORY,   /* host or device memory ran out */
    WN_ERROR_DEVICE,   /* no usable GPU, or the GPU failed */
    WN_ERROR_FILE,     /* a file cannot be opened, read or written */
    WN_ERROR_FORMAT,   /* a file is not what it should be */
    WN_ERROR_GRADIENT  /* a gradient check found a wrong gradient */
} wn_status;

WN_BEGIN_API

/* WN_VERSION, as the library that is running has it. */
const char *wn_version(void);

WN_END_API

#endif
