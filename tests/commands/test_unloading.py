"""The shared library as a plug-in, which a program loads, uses and unloads."""

import os

from harness import BUILD, ROOT, Case, main

HOST = r"""
#include <dlfcn.h>
#include <time.h>
#include <warpnet.h>
#define CALL(name) ((__typeof__(&name))dlsym(library, #name))
int main(int argc, char **argv)
{
    for (int round = 0; round < 3 && argc > 1; round++) {
        void *library = dlopen(argv[1], RTLD_NOW);
        wn_context *ctx = CALL(wn_open)(&(wn_open_options){.device = "cpu", .threads = 2});
        wn_tensor *ones = CALL(wn_ones)(ctx, WN_SHAPE(256, 256));
        double mean = CALL(wn_item)(CALL(wn_mean)(CALL(wn_matmul)(ones, ones), WN_ALL));
        if (mean != 256 || CALL(wn_close)(ctx) || dlclose(library))
            return 1;
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL); /* for stray threads to crash */
    }
}
"""


class Unloading(Case):
    def test_no_thread_outlives_its_context(self) -> None:
        library = BUILD / "libwarpnet.so"
        if "__asan" in self.call("nm", "--dynamic", library).stdout:
            self.skipTest("a plain program cannot load a sanitized library")
        (self.folder / "host.c").write_text(HOST)
        self.call(
            os.environ.get("CC", "cc"), "host.c", "-I", ROOT / "include", "-ldl", "-o", "host"
        )
        self.call("./host", library)


if __name__ == "__main__":
    main()
