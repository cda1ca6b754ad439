# shellcheck shell=bash
# Open MPI, under which several ranks are recorded; clang, whose debug info has checksums; and gdb.

need_packages openmpi-bin clang-15 gdb
