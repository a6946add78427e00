/* The runtime as the rest of the library sees it: errors, objects, buffers and launches. */
#ifndef WNI_RUNTIME_H
#define WNI_RUNTIME_H

#include "runtime/backend.h"
#include "runtime/program.h"
#include "runtime/trials.h"

#define WNI_PRINTF(text, first) __attribute__((format(printf, text, first)))

typedef struct wni_object wni_object;
typedef struct wni_buffer wni_buffer;
typedef struct wni_slot wni_slot;
typedef struct wni_slab wni_slab;

enum { WNI_SIZE_CLASSES = 64 * 8, WNI_SLOT_BYTES = 256, WNI_MESSAGE_BYTES = 1024 };

/* While ops run on a slice of a batch: its first row, and the rows of the whole batch. Dropout then
 * draws the mask that the whole batch would get. */
typedef struct {
    int64_t first, of;
} wni_row_window;

/* What a library on top of the core hangs on a context, as the first member of its own struct. */
typedef struct {
    void (*close)(wn_context *ctx); /* after all objects have ended, and before the device does */
} wni_extension;

struct wn_context {
    wni_device *device; /* NULL if wn_open failed */
    wn_open_options options;
    char note[WNI_MESSAGE_BYTES];

    wn_status status;
    char message[WNI_MESSAGE_BYTES];
    uint64_t errors;  /* how many have been raised */
    const char *call; /* the public function that messages name */
    int inner_calls;  /* open wni_begin calls: while there is one, `call` stays as it is */

    wni_object **scopes; /* the newest object at each depth */
    int scope_count, depth;
    int floor, outside; /* in a callback: the depths of its own scope and of the caller's */
    wni_slab *slabs;
    wni_slot *first_free, *last_free;
    int64_t free_slots;

    wni_buffer *cache[WNI_SIZE_CLASSES];
    struct wni_arena *arena; /* from which small buffers are being cut, or NULL */
    bool short_of_scratch;   /* the user has been told */
    wn_recording *recording; /* the one being made, if any */
    bool is_recording;       /* also true if it could not be made */
    uint64_t recordings;     /* how many were begun */

    int no_grad;          /* open wn_no_grad_begin calls */
    int backward_passes;  /* of wn_backward, that are running */
    bool differentiating; /* wn_derivative is running */
    uint64_t tape_time;   /* nodes recorded so far */
    uint64_t freezes;     /* times that a tensor was frozen or thawed */
    wn_stats stats;
    wni_trials trials; /* of the steps that are not recorded, from one wn_backward to the next */

    wni_row_window window;    /* all zeros for a whole batch */
    wni_extension *extension; /* or NULL */
    bool muted; /* another process speaks for this one: it prints no notes, and writes no files */
    bool no_graphs; /* some launches wait on the host, so recordings are replayed one by one */
};

/* ---- Errors ---- */

/* Records an error, unless one stands, and returns the status that stands. */
WNI_PRINTF(3, 4) wn_status wni_fail(wn_context *ctx, wn_status status, const char *format, ...);
/* Gives the user a note, unless an error stands. */
WNI_PRINTF(2, 3) void wni_tell(wn_context *ctx, const char *format, ...);
/* Opens a public call that takes a context. False if the call must do nothing. */
bool wni_ready(wn_context *ctx, const char *call);
/* Zeroed host memory for free(), or NULL and an error. */
void *wni_calloc(wn_context *ctx, size_t count, size_t size);
/* Makes room for element `count` of a growing array, whose address is `array`. */
bool wni_reserve(wn_context *ctx, void *array, int64_t count, size_t size);

/* ---- Objects and scopes ---- */

typedef struct {
    const char *name;
    void (*destroy)(void *object);
    void (*keep)(void *object); /* optional: what wn_keep does besides moving it */
} wni_kind;

/* The first member of everything that a handle points to. */
struct wni_object {
    wn_context *ctx;
    const wni_kind *kind; /* NULL once the object has ended */
    wni_object *older, *newer;
    int depth; /* of its scope, or WNI_HELD if another object owns it */
};

enum { WNI_HELD = -1 };

/* Zeroed host memory of WNI_SLOT_BYTES, recycled late and readable until wn_close. */
void *wni_slot_new(wn_context *ctx);
void wni_slot_free(wn_context *ctx, void *slot);
void wni_slots_close(wn_context *ctx);

/* A zeroed object, of at most WNI_SLOT_BYTES, in the innermost scope. */
void *wni_object_new(wn_context *ctx, const wni_kind *kind);
/* Takes an object out of its scope and returns it: the caller now ends it, with wni_drop. */
void *wni_adopt(void *object);
void wni_drop(void *object);
/* Ends every object of scopes this deep or deeper. */
void wni_unwind(wn_context *ctx, int depth);

/* Opens a public call that takes a handle. Returns its context, or NULL if the call must do
 * nothing: an error stands, or the handle is NULL, ended or of another kind. */
wn_context *wni_enter(const char *call, const void *object, const wni_kind *kind);
/* Checks one more handle of an open call. */
bool wni_accept(wn_context *ctx, const void *object, const wni_kind *kind);
/* What a call that returns a status returns when wni_enter refused. */
wn_status wni_refusal(const void *object);

/* Bracket a call that is made of other calls. Errors inside name the outer call, and all that is
 * made inside ends, except `result`, which stays on the tape. wni_end returns it, or NULL if an
 * error stands. */
void wni_begin(wn_context *ctx);
void *wni_end(wn_context *ctx, void *result);

/* Bracket a user's callback, inside a wni_begin, whose scope becomes the callback's. Its calls name
 * themselves, and it can neither end the library's scopes nor leave its own open. */
typedef struct {
    const char *call;
    int inner_calls, floor, outside, no_grad;
} wni_caller;

wni_caller wni_callback_begin(wn_context *ctx);
void wni_callback_end(wn_context *ctx, wni_caller before);

/* ---- Buffers of device memory ---- */

struct wni_buffer {
    wn_context *ctx;
    void *data;
    size_t bytes;
    int64_t holders;
    uint64_t version;   /* counts writes, so that the tape notices them */
    uint64_t recording; /* the last one that touched it, and its place in that one's list */
    int64_t place;
    bool unwritten; /* made while recording, and not replayed yet */
    bool borrowed;  /* the memory is the caller's */
    wni_buffer *next_cached;
    struct wni_arena *arena; /* that it was cut from, or NULL */
};

wni_buffer *wni_buffer_new(wn_context *ctx, size_t bytes);
/* The same for memory that the caller can do without: running out of it is no error. The
 * first time, the user gets a note, since other kernels give other bits. */
wni_buffer *wni_buffer_try(wn_context *ctx, size_t bytes);
wni_buffer *wni_buffer_borrow(wn_context *ctx, void *data, size_t bytes);
wni_buffer *wni_buffer_hold(wni_buffer *buffer);
void wni_buffer_release(wni_buffer *buffer);
void wni_cache_trim(wn_context *ctx);
/* Every pointer in a launch's arguments comes from one of these two, which tell an open recording
 * what to hold. They give NULL for NULL. */
const void *wni_buffer_read(wni_buffer *buffer);
void *wni_buffer_write(wni_buffer *buffer);

/* ---- Work. All of it does nothing while an error stands. ---- */

/* Queues a kernel, or adds it if a recording is open. There it is a barrier: it may touch anything,
 * so it runs after all earlier launches and before all later ones. */
void wni_launch(wn_context *ctx, const wni_kernel *kernel, const void *arguments);

/* Addresses that wni_read, wni_write or their like gave. Each stands for its whole buffer, and NULL
 * for nothing. */
typedef struct {
    const void *const *at;
    int count;
} wni_addresses;

#define WNI_AT(...)                                                                                \
    ((wni_addresses){(const void *const[]){__VA_ARGS__},                                           \
                     (int)(sizeof((const void *const[]){__VA_ARGS__}) / sizeof(void *))})

/* What a kernel does with the context's own state on the device. */
enum {
    WNI_DRAWS = 1,        /* moves the random counter */
    WNI_RAISES = 2,       /* may call wni_raise */
    WNI_HEEDS_FAULTS = 4, /* reads the error word */
    WNI_USES_MAILBOX = 8  /* and may raise a stall */
};

/* The same for a kernel that touches nothing but this. It may also read what it `writes`, and
 * scratch memory belongs there. A recording may move the launch, run it beside others, and drop it
 * if nothing can see its results. */
void wni_launch_declared(wn_context *ctx, const wni_kernel *kernel, const void *arguments,
                         wni_addresses reads, wni_addresses writes, unsigned effects);
/* Follows a declared launch, and lets a recording put later elementwise ops into it. Either
 * `program` does all that the launch does, and `fused` takes a program as its arguments. Or the
 * program is one WNI_GIVEN result of the launch, and `fused` takes the launch's arguments followed
 * by a program, which it runs as the epilogue. */
void wni_offer_fusion(wn_context *ctx, const wni_kernel *fused, const wni_program *program);
/* Launches that set and copy device memory. */
void wni_set_bytes(wn_context *ctx, void *to, int byte, size_t bytes);
void wni_copy_bytes(wn_context *ctx, void *to, const void *from, size_t bytes);
/* These three are errors while recording. A download waits. */
wn_status wni_upload(wn_context *ctx, void *to, const void *from, size_t bytes);
wn_status wni_download(wn_context *ctx, void *to, const void *from, size_t bytes);
wn_status wni_wait(wn_context *ctx);
/* Turns a backend's answer into the context's status. */
wn_status wni_device_said(wn_context *ctx, const char *failure);

void wni_recording_add(wn_context *ctx, const wni_kernel *kernel, const void *arguments);
void wni_recording_touch(wni_buffer *buffer, bool written);

/* The host's monotonic clock. */
double wni_seconds(void);
/* Wraps the context's backend in the profiler, which reports when the device closes. */
void wni_profile_open(wn_context *ctx);
/* An NVTX range for a call, with one inside it for what the call queues. */
void wni_range_begin(const char *call, const char *work);
void wni_range_end(void);

static inline bool wni_on_gpu(const wn_context *context)
{
    return context->device->machine.multiprocessors > 0;
}

#endif
