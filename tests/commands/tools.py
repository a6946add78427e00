"""Tests that need a tool skip without it, unless $WARPNET_REQUIRE_TOOLS is set, as it is in CI."""

import os
import unittest


def need(found: object, what: str) -> None:
    if found:
        return
    if os.environ.get("WARPNET_REQUIRE_TOOLS"):
        raise AssertionError(f"{what} is missing")
    raise unittest.SkipTest(f"{what} is missing")
