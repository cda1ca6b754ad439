# shellcheck shell=bash
# The oldest Triton that gtrace knows and the newest. Both compile for an H100 with no GPU.

need_python triton-oldest --no-compile triton==3.6.0
need_python triton-newest --no-compile triton==3.9.0
export TRITON_OLDEST=$TOOLS/triton-oldest/bin/python TRITON_NEWEST=$TOOLS/triton-newest/bin/python
