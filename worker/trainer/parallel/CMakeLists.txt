muster_library(muster_parallel PCH torch
  SOURCES backend.cc device.cc division.cc gradient_sum.cc group.cc mesh.cc partition.cc pipeline.cc
          sharded_stages.cc sharded_vocabulary.cc store_server.cc whole_state.cc
  LINKS muster_model)
target_compile_definitions(muster_parallel PRIVATE USE_C10D_GLOO)
if(TARGET torch_cuda)
  target_compile_definitions(muster_parallel PRIVATE USE_C10D_NCCL)
endif()

find_path(GLOO_INCLUDE_DIR gloo/context.h HINTS ${TORCH_INCLUDE_DIRS} ${TORCH_INSTALL_PREFIX}/include
          NO_DEFAULT_PATH)
if(NOT GLOO_INCLUDE_DIR)
  target_include_directories(muster_parallel SYSTEM PRIVATE gloo_declarations)
endif()
