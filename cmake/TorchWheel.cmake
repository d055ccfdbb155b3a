# LibTorch as pip installs it, from the package's folder, MUSTER_TORCH. PyTorch's own CMake files
# would also bring its private copies of Protobuf's and fmt's headers ahead of ours.
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

set(TORCH_INSTALL_PREFIX ${MUSTER_TORCH})
set(TORCH_INCLUDE_DIRS ${PROJECT_BINARY_DIR}/torch-headers)
file(MAKE_DIRECTORY ${TORCH_INCLUDE_DIRS})
foreach(folder ATen c10 caffe2 gloo torch)
  file(CREATE_LINK ${MUSTER_TORCH}/include/${folder} ${TORCH_INCLUDE_DIRS}/${folder} SYMBOLIC)
endforeach()

add_library(torch_cuda INTERFACE IMPORTED)
add_library(torch INTERFACE IMPORTED)
# With -I, and not as system headers, they come before those of the toolchain's own LibTorch.
target_compile_options(torch INTERFACE -w -I${TORCH_INCLUDE_DIRS}
                       -I${TORCH_INCLUDE_DIRS}/torch/csrc/api/include)
# No symbol of it is named, and yet loading it is what gives LibTorch its CUDA operators.
target_link_options(torch INTERFACE
                    LINKER:--push-state,--no-as-needed,${MUSTER_TORCH}/lib/libtorch_cuda.so,--pop-state)
target_link_libraries(torch INTERFACE ${MUSTER_TORCH}/lib/libtorch_cpu.so ${MUSTER_TORCH}/lib/libc10.so
                      ${MUSTER_TORCH}/lib/libc10_cuda.so CUDA::cudart)
# LD_LIBRARY_PATH, which says where the wheel is on another machine, then wins over the paths here.
add_link_options(LINKER:--enable-new-dtags LINKER:--allow-shlib-undefined)
# CMake would otherwise pad those paths with empty ones, which mean the current folder.
set(CMAKE_SKIP_INSTALL_RPATH ON)
