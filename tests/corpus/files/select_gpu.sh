#!/bin/sh
# The wrapper that many sites hand out.
export CUDA_VISIBLE_DEVICES="$OMPI_COMM_WORLD_LOCAL_RANK"
exec "$@"
