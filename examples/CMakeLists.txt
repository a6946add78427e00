# One program a source file.
