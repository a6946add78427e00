/* to_header MODEL HEADER: writes a saved model as a C header. */
#include <warpnet.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    wn_context *ctx = wn_open(NULL);
    wn_export_c(wn_load(ctx, argv[1]), argv[2], NULL);
    return wn_close(ctx);
}
