muster_library(muster_parallel PCH torch
  SOURCES block_logits.cc device.cc gloo_backend.cc gradient_buckets.cc gradient_sum.cc
          gradient_wire.cc group.cc mesh.cc parcel_sum.cc parcel_vocabulary.cc partition.cc
          pipeline.cc rank_place.cc sharded_sublayers.cc sharded_vocabulary.cc store.cc
          store_server.cc sum_scales.cc whole_state.cc
  LINKS muster_layers)
target_compile_definitions(muster_parallel PRIVATE USE_C10D_GLOO)

find_path(GLOO_INCLUDE_DIR gloo/context.h HINTS ${TORCH_INCLUDE_DIRS} ${TORCH_INSTALL_PREFIX}/include
          NO_DEFAULT_PATH)
if(NOT GLOO_INCLUDE_DIR)
  target_include_directories(muster_parallel SYSTEM PRIVATE gloo_declarations)
endif()

muster_cuda_library(muster_nccl OBJECT
  SOURCES cuda/accelerator.cc cuda/nccl_backend.cc cuda/nccl_handles.cc)
if(TARGET torch_cuda)
  # The one that LibTorch loads: beside it in a conda environment, or in a package of pip's.
  find_library(NCCL_LIBRARY libnccl.so.2 REQUIRED NO_DEFAULT_PATH
               HINTS ${TORCH_INSTALL_PREFIX}/lib ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/lib)
  get_filename_component(nccl_folder ${NCCL_LIBRARY} DIRECTORY)
  target_include_directories(muster_nccl SYSTEM BEFORE PRIVATE ${nccl_folder}/../include)
  target_link_libraries(muster_parallel PRIVATE muster_nccl ${NCCL_LIBRARY})
endif()
