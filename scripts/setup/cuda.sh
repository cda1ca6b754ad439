# shellcheck shell=bash
# nvcc and ptxas, which compile the test programs and assemble rewritten PTX with no GPU.

if ! command -v nvcc >/dev/null; then
  need_python cuda 'nvidia-cuda-nvcc==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-nvvm==13.0.*' \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-cccl==13.0.*'
  cuda=$(echo "$TOOLS"/cuda/lib/python*/site-packages/nvidia/cu13)
  export PATH=$PATH:$cuda/bin LIBRARY_PATH=$cuda/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
fi

# nvdisasm, which reads rewritten machine code back.
if ! command -v nvdisasm >/dev/null; then
  need_python nvdisasm 'nvidia-cuda-nvdisasm==13.2.*'
  PATH=$PATH:$(echo "$TOOLS"/nvdisasm/lib/python*/site-packages/nvidia/cu13/bin)
fi
